"""`remove`, `rename` and `clean`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import get_computed_fit_count, get_scores, write_file, write_sample_competition

from stackyard import UserError


@pytest.fixture
def stacked(ws):
    """A workspace with three members and a stacker of them."""
    write_sample_competition(ws.folder)
    for model in ("linear", "knn", "decision_tree"):
        ws.train(model=model, name=model, metric="auc", cv__folds=2, bag__count=1)
    ws.stack()
    return ws


def count_fits(workspace):
    return len(list(workspace.folder.glob("output/store/fits/*.npz")))


def test_remove_unlists_every_version_and_clean_frees_the_fits(stacked, capsys):
    stacked.train(model="knn", name="knn", model__params__n_neighbors=3)
    board = stacked.stage("remove", "name=k*").set_index("name")
    assert sorted(board.index) == ["decision_tree", "linear", "stack_linear"]
    assert board.notes["stack_linear"] == "out of date: knn was removed"
    assert not (stacked.folder / "output/predictions/knn").exists()
    with pytest.raises(UserError, match="no member 'knn@1'"):
        stacked.submit(name="knn@1")
    assert count_fits(stacked) == 10
    stacked.clean(confirm=True)
    assert count_fits(stacked) == 6
    stacked.stack()
    assert stacked.config("stack_linear")["members"] == ["decision_tree", "linear"]
    assert "knn" in stacked.train(model="knn", name="knn", model__params__n_neighbors=3).name.tolist()
    assert get_computed_fit_count(capsys) == 2


def test_a_submission_of_removed_members_stays_reproducible(stacked, capsys):
    path = stacked.submit(name="stack_linear")
    content, expected = path.read_bytes(), pd.read_csv(path)
    stacked.train(model="svm")
    assert stacked.stage("remove", "name=*").empty
    stacked.clean(confirm=True)
    assert count_fits(stacked) == 8
    shutil.rmtree(stacked.folder / "output/submissions")
    assert stacked.submit(submission=1).read_bytes() == content
    capsys.readouterr()
    np.testing.assert_allclose(stacked.predict("input/test.csv"), expected, atol=1e-6)
    assert "Refitting" not in capsys.readouterr().out


def test_rename_keeps_versions_and_leaves_stackers_up_to_date(stacked, capsys):
    stacked.train(model="linear", name="linear", model__params__alpha=50)
    stacked.blend(blend="mean", members=["linear@1", "knn"], name="old")
    expected = get_scores(stacked.stack()).rename({"linear": "ridge"})
    board = stacked.stage("rename", "name=linear", "to=ridge")
    pd.testing.assert_series_equal(get_scores(board).sort_index(), expected.sort_index())
    assert set(board.notes) == {""}
    assert stacked.config("old")["members"] == ["ridge@1", "knn"]
    assert "ridge" in (stacked.folder / "output/predictions/stack_linear/config.yaml").read_text()
    assert not (stacked.folder / "output/predictions/linear").exists()
    stacked.stack()
    assert get_computed_fit_count(capsys) == 0
    assert stacked.submit(name="ridge@1").read_bytes() != stacked.submit(name="ridge").read_bytes()


def test_remove_and_rename_refuse_bad_names(stacked):
    for overrides, message in {
        ("remove",): "Name the member",
        ("remove", "name=lineer"): "Did you mean 'linear'",
        ("rename", "name=linear"): "its new one",
        ("rename", "name=linear", "to=KNN"): "already a member named knn",
        ("rename", "name=linear", "to=../elsewhere"): "cannot name a member",
    }.items():
        with pytest.raises(UserError, match=message):
            stacked.stage(*overrides)
    assert len(stacked.leaderboard()) == 4


def test_clean_removes_only_unused_files_and_only_once_confirmed(stacked, capsys):
    stacked.train(model="svm", trial=1)
    store = stacked.folder / "output/store"
    user_files = [store / "fits/notes.txt", store / "fits/mine.npz"]
    leftovers = [store / "scratch/killed.lock", store / "scratch/killed/matrix", store / "locks/fit-of-a-killed-run"]
    for path in [*user_files, *leftovers]:
        write_file(path, "")
    listed = stacked.clean()
    assert [path.parent.name for path in listed].count("fits") == 1
    assert all(path.exists() for path in [*listed, *leftovers])
    stacked.clean(confirm=True)
    assert all(path.exists() for path in user_files)
    assert not any(path.exists() for path in [*listed, *leftovers])
    shutil.rmtree(store / "predictions")
    stacked.repair()
    assert get_computed_fit_count(capsys) == 0


def test_clean_frees_the_archives_that_the_input_no_longer_holds(ws):
    for seed in (0, 1):
        write_sample_competition(ws.folder / "download", seed=seed)
        shutil.make_archive(ws.folder / "input/data", "zip", ws.folder / "download/input")
        ws.train(model="linear", metric="auc", cv__folds=2)
    extracted = ws.folder / "output/store/unzipped"
    assert len(list(extracted.glob("*/train.csv"))) == 2
    ws.clean(confirm=True)
    (train_path,) = extracted.glob("*/train.csv")
    assert train_path.read_bytes() == (ws.folder / "download/input/train.csv").read_bytes()
