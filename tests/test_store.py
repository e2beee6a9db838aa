"""No fit is computed twice or lost."""

import json
import shutil

import numpy as np
import pytest
from helpers import get_computed_fit_count, get_scores, read_train, write_file, write_sample_competition

from stackyard import UserError, Workspace
from stackyard.store.format import FORMAT

SETTINGS = {"metric": "auc", "cv__folds": 2}
TINY = {"portfolio": "tiny", **SETTINGS}


def read_results(directory):
    paths = [directory / "output/submission.csv", *sorted((directory / "output/predictions").glob("*/*"))]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_a_change_refits_what_depends_on_it_and_reverting_it_refits_nothing(ws, capsys):
    write_sample_competition(ws.folder)
    assert sorted(set(ws.run(**TINY).level)) == [1, 2, 3]
    assert get_computed_fit_count(capsys) == 12
    expected = read_results(ws.folder)

    def assert_restored():
        ws.run(**TINY)
        assert get_computed_fit_count(capsys) == 0
        assert read_results(ws.folder) == expected

    assert_restored()
    portfolio_path = ws.folder / "conf/portfolio/tiny.yaml"
    text = portfolio_path.read_text()
    portfolio_path.write_text(text.replace("0.2", "0.3"))
    ws.run(**TINY)
    assert get_computed_fit_count(capsys) == 8  # LightGBM, two stackers and the blend
    portfolio_path.write_text(text)
    assert_restored()

    train_path = ws.folder / "input/train.csv"
    text, rows = train_path.read_text(), read_train(ws.folder)
    rows.loc[0, "y"] ^= 1
    rows.to_csv(train_path, index=False)
    ws.run(**TINY)
    assert get_computed_fit_count(capsys) == 12
    train_path.write_text(text)
    assert_restored()

    ws.run(**TINY | {"cv__folds": 3})
    assert get_computed_fit_count(capsys) == 18
    assert_restored()


def test_more_bags_cost_only_the_new_ones_and_seed_keeps_the_folds(ws, capsys):
    write_sample_competition(ws.folder)
    ws.train(model="linear", bag__rows=0.8, **SETTINGS)
    folds = ws.folds()
    ws.train(model="linear", bag__rows=0.8, bag__count=10)
    assert get_computed_fit_count(capsys) == 14
    ws.train(model="linear", bag__rows=0.8, seed=1)
    assert get_computed_fit_count(capsys) == 6
    assert ws.folds().equals(folds)


def test_results_depend_on_neither_the_worker_count_nor_the_directory(ws, tmp_path, capsys):
    write_sample_competition(tmp_path / "first")
    write_sample_competition(ws.folder)
    with Workspace(tmp_path / "first", engine__workers=7) as other:  # With seven, some fits get several threads.
        for workspace in (ws, other):
            workspace.train(model="lightgbm", name="default", bag__count=1, **SETTINGS)
            workspace.run(**TINY)
    assert read_results(tmp_path / "first") == read_results(ws.folder)
    (tmp_path / "first").rename(tmp_path / "moved")
    Workspace(tmp_path / "moved").run(portfolio="tiny")
    assert get_computed_fit_count(capsys) == 0


def test_a_replaced_input_makes_the_stack_out_of_date(ws, capsys):
    write_sample_competition(ws.folder)
    initial_scores = get_scores(ws.run(**TINY))
    ws.train(model="linear", name="linear", drop=["a"])
    capsys.readouterr()
    ws.submit(drop=[])
    printed = capsys.readouterr().out
    assert "blend is out of date" in printed
    assert "Took lightgbm" in printed
    assert "out of date" in ws.leaderboard().set_index("name").notes["blend"]
    board = ws.blend(blend="mean", members=["linear@1"], name="old")
    assert get_scores(board)["old"] == pytest.approx(initial_scores["linear"])


def test_submit_takes_a_clearly_better_lower_member_and_prints_both_scores(ws, capsys):
    write_sample_competition(ws.folder, "regression")
    ws.train(model="linear", metric="rmse", cv__folds=2)
    ws.train(model="linear", drop=["a", "b"], name="weak")
    rmse = get_scores(ws.blend(blend="mean", drop=[], name="mean"))
    ws.submit()
    printed = " ".join(capsys.readouterr().out.split())
    assert "Took linear" in printed
    assert f"its OOF rmse is {rmse['linear']:.6g} against {rmse['mean']:.6g} for mean" in printed


def test_a_dropped_column_is_remembered_and_left_out_of_every_stage(ws, capsys):
    write_sample_competition(ws.folder)
    ws.train(model="knn", **SETTINGS)
    ws.submit()
    ws.sweep("train", "model=linear", "drop=a,b")  # Neither a sweep nor `inspect` is remembered.
    ws.inspect(drop=["a"], weight="id")
    capsys.readouterr()
    ws.submit()
    assert "Took knn" in capsys.readouterr().out
    ws.run(**TINY, drop=["a"])
    assert "knn" not in ws.config("stack_linear")["members"]
    board = ws.train(model="svm").set_index("name")
    assert (ws.config("svm")["drop"], board.notes["knn"]) == (["a"], "uses the dropped 'a'")
    ws.submit()
    assert "knn" not in ws.submissions().members.iloc[-1]
    for stage, setting in (("submit", "name=knn"), ("stack", "members=[knn,svm]")):
        with pytest.raises(UserError, match="knn learned from 'a'"):
            ws.stage(stage, setting)
    ws.run(**TINY, drop=[])
    assert "knn" in ws.config("stack_linear")["members"]


def test_reading_a_damaged_output_fits_nothing_and_runs_none_of_its_code(ws, capsys):
    write_sample_competition(ws.folder)
    marker = ws.folder / "ran"
    source = f"def mark(predictions, rows):\n    open({str(marker)!r}, 'w').close()\n    return predictions\n"
    write_file(ws.folder / "mine.py", source)
    ws.train(model="decision_tree", postprocess="mine.mark", name="tree", **SETTINGS)
    expected = ws.oof("tree")
    for path in [marker, *ws.folder.glob("output/store/*s/*.npz"), *ws.folder.glob("output/store/scores/*")]:
        path.unlink()
    write_file(
        ws.folder / "output/conf/metrics/auc.yaml", "_target_: mine.mark\ntakes: labels\nhigher_is_better: true\n"
    )
    assert ws.leaderboard().notes.tolist() == ["damaged"]
    assert "stackyard repair" in capsys.readouterr().out
    for read in (ws.report, ws.export, ws.submit, ws.oof, lambda: ws.analysis.importance("tree")):
        with pytest.raises(UserError, match=r"of tree are missing or damaged\. Run `stackyard repair`"):
            read()
    assert not marker.exists()
    assert not list(ws.folder.glob("output/store/fits/*"))
    ws.repair()
    assert ws.oof("tree").equals(expected)


def truncate_bytes(content):
    return content[: len(content) // 2]


def flip_last_bits(content):
    return content[:-300] + bytes(byte ^ 1 for byte in content[-300:])


@pytest.mark.parametrize("damage", [truncate_bytes, flip_last_bits])
def test_damaged_files_are_reported_and_written_again(ws, capsys, damage):
    write_sample_competition(ws.folder)
    write_file(
        ws.folder / "conf/portfolio/tiny.yaml", "name: tiny\nbags: 1\nlevels: [[linear]]\nmembers: [linear, knn]\n"
    )
    ws.run(**TINY)
    expected, output = read_results(ws.folder), ws.folder / "output"
    patterns = ["store/predictions/*", "store/members/*/*", "store/scores/*", "store/folds/*", "store/cache/*"]
    for pattern in [
        *patterns,
        "predictions/*/*",
        "store/remembered.json",
        "*.[cj]s*",
    ]:  # The last matches CSV and JSON.
        for path in output.glob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        ws.run(portfolio="tiny")
        printed = capsys.readouterr().out
        assert get_computed_fit_count(printed) == 0
        assert "is damaged" in printed or "cache" in pattern  # The cache is only a copy of the input.
        assert read_results(ws.folder) == expected
    for path in [next(output.glob("store/fits/*")), *output.glob("store/predictions/*")]:
        path.write_bytes(damage(path.read_bytes()))
    ws.run(portfolio="tiny")
    assert get_computed_fit_count(capsys) == 1
    assert read_results(ws.folder) == expected


def test_a_newer_format_is_refused_untouched(tmp_path):
    write_sample_competition(tmp_path)
    write_file(tmp_path / "output/format.json", json.dumps({"format": FORMAT + 1}))
    with pytest.raises(UserError, match="newer stackyard"):
        Workspace(tmp_path).run()
    assert [path.name for path in (tmp_path / "output").iterdir()] == ["format.json"]


@pytest.mark.parametrize("missing", ["model", "pipeline", None])
def test_after_an_upgrade_a_model_is_never_given_other_columns(ws, monkeypatch, capsys, missing):
    from stackyard.features.pipeline import Pipeline

    write_sample_competition(ws.folder)
    ws.train(model="linear", **SETTINGS)
    paths = {path.name.count("-"): path for path in sorted(ws.folder.glob("output/store/models/*.bin"))}
    if missing:
        paths[2 if missing == "model" else 1].unlink()
    # The upgrade reverses the columns, so the old models load and run, and predict nonsense.
    monkeypatch.setattr("stackyard.keys.hash_fitting_source", lambda *_: "upgraded")
    for name in ("fit_transform", "transform"):
        method = getattr(Pipeline, name)
        monkeypatch.setattr(Pipeline, name, lambda *arguments, method=method: method(*arguments)[:, ::-1])
    for is_refitted in (True, False):
        np.testing.assert_allclose(ws.predict("input/test.csv").y, ws.test("linear").y, atol=1e-3)
        assert ("Refitting linear" in capsys.readouterr().out) == is_refitted


def test_earlier_submissions_are_kept(ws):
    write_sample_competition(ws.folder)
    ws.run(**TINY, note="first, with a comma")
    first = (ws.folder / "output/submission.csv").read_bytes()
    assert ws.submit(name="decision_tree").read_bytes() != first
    ws.submit(submission=1, public=0.9)
    assert ws.submit(submission=1).read_bytes() == first
    submissions = ws.submissions()
    assert submissions.note.tolist() == ["first, with a comma", ""]
    ws.submit(note="second")
    assert ws.submissions().note[1] == "first, with a comma; second"
    assert submissions.members[2] == ["decision_tree"]
    assert ws.analysis.cv_against_public().public.tolist() == [0.9]


def test_predict_follows_an_interim_submission(ws):
    from stackyard.reporting.interim import create_interim_submission

    write_sample_competition(ws.folder)
    for model in ("linear", "knn"):
        ws.train(model=model, **SETTINGS)
    ws.submit()
    with ws.session() as session:
        inputs = [session.context.members.get_by_name(name) for name in ("linear", "knn")]
        create_interim_submission(session.context, inputs, lambda parts: 0.25 * parts[0] + 0.75 * parts[1], "a test")
    ws.clean(confirm=True)
    expected = 0.25 * ws.test("linear").y + 0.75 * ws.test("knn").y
    np.testing.assert_allclose(ws.predict("input/test.csv").y, expected, atol=1e-6)
    assert ws.submissions().members[2] == ["knn", "linear", "interim"]
    assert sorted(ws.leaderboard().name) == ["knn", "linear"]


def test_the_config_of_a_member_reproduces_it(ws, capsys):
    write_sample_competition(ws.folder)
    ws.train(model="lightgbm_margin", features="crosses", bag__rows=0.9, bag__count=1, name="mine", **SETTINGS)
    (ws.folder / "conf/experiment").mkdir()
    shutil.copy(ws.folder / "output/predictions/mine/config.yaml", ws.folder / "conf/experiment/mine.yaml")
    ws.train(experiment="mine")
    assert get_computed_fit_count(capsys) == 0
