import optuna
import pytest
from helpers import get_computed_fit_count, get_scores, write_file, write_sample_competition
from optuna.storages.journal import JournalFileBackend, JournalStorage
from test_engines import count_stored_fits, start_command, wait_until, write_competition_with_models

TREE = {"model": "decision_tree", "metric": "rmse", "tune__bags": 1, "tune__max_bags": 4, "cv__folds": 3}


def load_trials(folder):
    (path,) = (folder / "output/studies").iterdir()
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path)))).trials


def test_a_study_resumes_prunes_and_makes_members(ws, capsys):
    write_sample_competition(ws.folder, "regression")
    default = ws.train(model="decision_tree", metric="rmse", cv__folds=3).score[0]
    board = ws.tune(**TREE, tune__trials=12).set_index("name")
    assert load_trials(ws.folder)[0].params == {"min_samples_leaf": 10, "bag.rows": 1.0, "bag.columns": 1.0}
    assert load_trials(ws.folder)[0].value == pytest.approx(ws.analysis.fold_scores().loc["decision_tree"].mean())
    assert any(trial.state.name == "PRUNED" and len(trial.intermediate_values) <= 2 for trial in load_trials(ws.folder))
    assert board.score["decision_tree_tuned"] <= default
    assert board.notes["decision_tree_tuned"] == "best of 12 trials"
    assert ws.clean() == []
    ws.tune(**TREE, tune__trials=12)
    assert get_computed_fit_count(capsys) == 0
    ws.tune(**TREE, tune__trials=18)
    assert len({str(trial.params) for trial in load_trials(ws.folder)}) == 18
    ws.train(experiment="decision_tree_tuned")
    assert get_computed_fit_count(capsys) == 0
    assert ws.analysis.study_history().best.is_monotonic_decreasing
    assert ws.analysis.parameter_importance().sum() == pytest.approx(1)
    ws.tune("tune.space.min_samples_leaf.high=20", **TREE, tune__trials=2)
    assert len(ws.analysis.studies()) == 2


def test_tuning_for_the_stack_a_stacker_and_within_run(ws):
    write_sample_competition(ws.folder, "regression")
    assert "linear_tuned" in ws.run(portfolio="tiny", metric="rmse", cv__folds=3, tune__trials=3).name.tolist()
    assert any("tuned" in name for name in ws.config("stack_linear")["members"])
    ws.tune(**TREE, tune__objective="stack", tune__trials=3, tune__replace=True, tune__jitter=["min_samples_leaf"])
    assert ws.config("decision_tree_tuned_for_stack")["bag"]["jitter"]["min_samples_leaf"] > 0
    assert ws.tune(stack="linear", tune__trials=3).set_index("name").level["stack_linear_tuned"] == 2


def test_a_failing_trial_is_skipped(ws):
    write_sample_competition(ws.folder, "regression")
    board = ws.tune("tune.space.max_features={choices:[1.0,nonsense]}", **TREE, tune__trials=10)
    assert {"FAIL", "COMPLETE"} <= {trial.state.name for trial in load_trials(ws.folder)}
    assert "decision_tree_tuned" in get_scores(board)


def test_a_kill_and_two_tuners_lose_nothing(tmp_path):
    write_competition_with_models(tmp_path, "slow")
    write_file(
        tmp_path / "conf/model/slow.yaml",
        "classifier: {_target_: mine.Slow}\nparams: {tol: 0.001}\nspace: {tol: {low: 0.0001, high: 0.1}}\n",
    )
    arguments = [
        "tune",
        "model=slow",
        "metric=auc",
        "tune.trials=6",
        "tune.bags=1",
        "bag.count=1",
        "cv.folds=3",
        "engine.workers=1",
    ]
    killed = start_command(tmp_path, *arguments)
    wait_until(lambda: count_stored_fits(tmp_path) >= 2)
    killed.kill()
    killed.communicate()
    for tuner in [start_command(tmp_path, *arguments) for _ in range(2)]:
        printed = tuner.communicate(timeout=100)[0]
        assert tuner.returncode == 0, printed
    assert (tmp_path / "output/predictions/slow_tuned").exists()
    assert len({str(trial.params) for trial in load_trials(tmp_path)}) == 6
    assert {trial.state.name for trial in load_trials(tmp_path)} <= {"COMPLETE", "PRUNED"}
    assert (tmp_path / "fits.txt").read_text().count("started") <= count_stored_fits(tmp_path) + 1
