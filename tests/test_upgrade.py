"""An output directory of format 1 opens completely. The fixtures stand for users' files: never regenerate them.

Their pickles are signed with the tests' secret.

- format-1.zip is from the first release, and has no stored models.
- format-1-models.zip was written by commit 421f900. Its rows come in groups that test lacks, its rarer class sorts
  first, one column is blank in test, and others have units or time zones.
- format-1-competitions.zip was written by commit 4b38cb2 on Python 3.13. It has three competitions, each with a bundle:
  `side` has side tables, a study and a notebook function, `forecast` is a forecast, and `text` has a text column.
"""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, get_computed_fit_count, get_scores

from stackyard import UserError, Workspace
from stackyard.migrations.format_1 import migrate_output
from stackyard.store import atomic
from stackyard.store.store import Store

requires_pandas_3 = pytest.mark.skipif(pd.__version__ < "3", reason="The fixtures' pickles are from newer libraries.")


def unpack_fixture(name, directory):
    shutil.unpack_archive(ROOT / f"tests/fixtures/{name}.zip", directory)
    return directory


def read_files(directory, pattern):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


@pytest.fixture
def old_workspace(tmp_path):
    with Workspace(unpack_fixture("format-1-models", tmp_path)) as workspace:
        yield workspace


@pytest.fixture
def competitions(tmp_path):
    return unpack_fixture("format-1-competitions", tmp_path)


@pytest.mark.skipif(pd.__version__ < "3", reason="Older libraries refit it to other numbers.")
def test_an_output_of_the_first_release_opens(tmp_path):
    workspace = Workspace(unpack_fixture("format-1", tmp_path))
    board, expected = pd.read_csv(tmp_path / "output/leaderboard.csv"), read_files(tmp_path, "output/predictions/*/*")
    pd.testing.assert_series_equal(get_scores(workspace.leaderboard()), get_scores(board))
    assert workspace.submissions().note.tolist() == ["first"]
    assert len(workspace.analysis.study_history()) == 3
    path = workspace.submit(to="again.csv", submission=1)
    assert path.read_bytes() == (tmp_path / "output/submission.csv").read_bytes()
    pd.testing.assert_frame_equal(workspace.predict("input/test.csv"), pd.read_csv(path), atol=1e-3)
    assert workspace.clean(confirm=True) == []
    actual = read_files(tmp_path, "output/predictions/*/*")
    assert actual.keys() == expected.keys()
    for path in (path for path in expected if path.suffix == ".parquet"):
        assert actual[path] == expected[path]


def test_the_members_report_submission_and_studies_are_kept(old_workspace):
    output = old_workspace.folder / "output"
    expected, content = get_scores(pd.read_csv(output / "leaderboard.csv")), (output / "submission.csv").read_bytes()
    pd.testing.assert_series_equal(get_scores(old_workspace.leaderboard()), expected)
    assert old_workspace.submit(submission=1).read_bytes() == content
    assert old_workspace.submit(name="blend").read_bytes() == content
    assert f"{expected['blend']:.5g}" in old_workspace.report().read_text(encoding="utf-8")
    assert len(old_workspace.analysis.study_history()) == 2
    assert old_workspace.clean(confirm=True) == []


@requires_pandas_3
def test_the_stored_models_predict_as_they_did(old_workspace, capsys):
    expected = pd.read_csv(old_workspace.folder / "output/submission.csv").y
    np.testing.assert_allclose(old_workspace.predict("input/test.csv").y, expected)
    assert "Refitting" not in capsys.readouterr().out


def test_the_folds_and_classes_are_kept_until_overridden(old_workspace, capsys):
    names, folds = old_workspace.leaderboard().name.tolist(), old_workspace.folds()
    board = old_workspace.train(model="knn", name="new")
    assert sorted(board.name) == sorted([*names, "new"])
    assert old_workspace.folds().equals(folds)
    printed = capsys.readouterr().out
    for advice in ("grouped folds by 'patient'", "add cv.seed=1", "'classes=[stay,churn]'"):
        assert advice in printed
    assert old_workspace.train(model="knn", name="new", cv__seed=1).name.tolist() == ["new"]
    assert "grouped folds by 'patient'" in capsys.readouterr().out
    assert len(old_workspace.train(model="knn", name="new", cv__seed=0)) == len(board)
    assert get_computed_fit_count(capsys) == 0


@requires_pandas_3
@pytest.mark.parametrize("name", ["side", "forecast", "text"])
def test_a_competition_keeps_its_leaderboard_submission_and_predictions(competitions, name, capsys):
    directory = competitions / name
    workspace, content = Workspace(directory), (directory / "output/submission.csv").read_bytes()
    board, expected = workspace.leaderboard(), pd.read_csv(directory / "expected/leaderboard.csv", na_filter=False)
    pd.testing.assert_series_equal(get_scores(board), get_scores(expected))
    assert board.notes.tolist() == expected.notes.tolist()
    expected = pd.read_csv(directory / "expected/predicted.csv")
    np.testing.assert_allclose(workspace.predict("input/test.csv").astype(float), expected, rtol=1e-6)
    assert workspace.submit(name=workspace.submissions().name.iloc[-1]).read_bytes() == content
    assert "Refitting" not in capsys.readouterr().out


@requires_pandas_3
@pytest.mark.parametrize("name", ["side", "forecast", "text"])
def test_a_bundle_predicts_as_it_did(competitions, name, capsys):
    directory = competitions / name
    shutil.rmtree(directory / "output")
    (directory / "input/train.csv").unlink()
    checksum = (directory / "expected/checksum.txt").read_text()
    actual = Workspace(directory).predict("input/test.csv", bundle="bundle.bin", checksum=checksum)
    np.testing.assert_allclose(actual.astype(float), pd.read_csv(directory / "expected/predicted.csv"), rtol=1e-6)
    assert "Refitting" not in capsys.readouterr().out


@requires_pandas_3
def test_a_notebook_function_runs_only_on_the_python_that_stored_it(competitions):
    directory = competitions / "side"
    workspace, expected = Workspace(directory), pd.read_csv(directory / "output/submissions/0001-notebook.csv")
    pd.testing.assert_frame_equal(pd.read_csv(workspace.submit(name="notebook")), expected)
    bundle = {"bundle": "notebook_bundle.bin", "checksum": (directory / "expected/notebook_checksum.txt").read_text()}
    for settings in ({"name": "notebook"}, bundle):
        if sys.version_info[:2] == (3, 13):
            np.testing.assert_allclose(workspace.predict("input/test.csv", **settings).astype(float), expected, 1e-6)
        else:
            with pytest.raises(UserError, match=rf"Python 3\.13.*this is Python 3\.{sys.version_info.minor}"):
                workspace.predict("input/test.csv", **settings)


@requires_pandas_3
def test_a_side_table_that_was_edited_before_the_upgrade_is_noticed(competitions):
    path = competitions / "side/input/regions.csv"
    path.write_text(path.read_text().replace("3.5", "9.5"))
    with pytest.raises(UserError, match="blend learned from columns that have since changed"):
        Workspace(competitions / "side").submit(name="blend")


def describe_store(output):
    """Return the content of the store. An archive's bytes include a time, so its arrays are compared instead."""
    store, files = Store(output), read_files(output, "store/**/*")
    for repository in (store.fits, store.predictions):
        for key in repository.list_keys():
            files[repository.get_path(key).relative_to(output)] = repr(repository.read(key))
    return {path: content for path, content in files.items() if "locks" not in path.parts}


def test_an_interrupted_migration_is_completed_by_the_next_command(competitions, monkeypatch):
    source, replace_file = competitions / "side/output", atomic.os.replace
    migrate_output(reference := shutil.copytree(source, competitions / "reference"))
    write_count = 0

    def fail_every_third_write(*paths):
        nonlocal write_count
        write_count += 1
        if write_count % 3 == 0:
            raise KeyboardInterrupt
        replace_file(*paths)

    monkeypatch.setattr(atomic.os, "replace", fail_every_third_write)
    for _ in range(100):
        try:
            migrate_output(source)
            break
        except KeyboardInterrupt:
            assert json.loads((source / "format.json").read_text())["format"] == 2  # Earlier releases refuse it.
    assert write_count > 60
    assert json.loads((source / "format.json").read_text()) == {"format": 2}
    assert describe_store(source) == describe_store(reference)


def test_a_plan_is_converted_and_a_lost_format_marker_does_not_matter(competitions):
    from stackyard.members.recipe import Recipe
    from stackyard.members.registry import MemberInfo

    store = Store(competitions / "side/output")
    members = store.get_members(store.list_context_keys()[0])
    member = members.read(members.list_keys("lightgbm@")[0])
    member["recipe"]["model"]["cost"] = {"travel": 1.5}
    del member["recipe"]["reseeds"]
    plans = store.get_plans("context/identity")
    plans.write("30", {"members": [[member["label"], member["recipe"]]], "started": [], "finished": True})
    (store.output / "format.json").unlink()
    migrate_output(store.output)
    ((info, record),) = plans.read("30")["members"]
    recipe = Recipe.from_record(record)
    assert (MemberInfo(**info).name, recipe.derived_key) == ("lightgbm", member["recipe"]["derived"])
    assert (recipe.cost.boosted, recipe.cost.relative_rounds, recipe.reseeds) == (True, 1.5, False)
