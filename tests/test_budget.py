"""Budgeted runs with real fits. Their clock counts fits, so that no test depends on the machine's speed."""

import shutil

import numpy as np
import pytest
from helpers import get_computed_fit_count, open_context, read_submission, write_file, write_sample_competition

from stackyard.ensemble.stacking import StackLevels
from stackyard.fitting.dispatcher import Dispatcher
from stackyard.fitting.scheduler import train_members
from stackyard.fitting.shape import estimate_shape
from stackyard.fitting.training import Training
from stackyard.members.registry import MemberInfo
from stackyard.search.budget import BudgetRun
from stackyard.search.costs import CostModel
from stackyard.search.evaluation import StackEvaluator
from stackyard.search.reserve import estimate_stacker_seconds
from stackyard.stages.session import Session
from stackyard.stages.train import build_single_member


@pytest.fixture
def _counted_clock(monkeypatch):
    """Every fit takes a tenth of a second, and no fit is cut off."""
    monkeypatch.setattr(Session, "get_elapsed_seconds", lambda session: 0.1 * session.context.statistics.fitted)
    monkeypatch.setattr(BudgetRun, "_get_deadline", lambda *_: None)
    monkeypatch.setattr(BudgetRun, "_abandon_late_work", lambda _: None)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def remove_members(ws):
    for name in ("fits", "models", "predictions", "members"):
        shutil.rmtree(ws.folder / "output/store" / name)


@pytest.mark.usefixtures("_counted_clock")
def test_a_plan_is_stored_continued_and_reproducible(ws, capsys):
    write_sample_competition(ws.folder)
    write_file(ws.folder / "conf/portfolio/few.yaml", "bags: 1\nlevels: [[linear]]\nmembers: [lightgbm, linear, mlp]")
    settings = {"portfolio": "few", "metric": "auc", "cv__folds": 3}
    first = ws.run(budget=2.5, **settings)
    content = (ws.folder / "output/submission.csv").read_bytes()
    assert sorted(set(first.level)) == [1, 2, 3]
    ws.run(budget=2.5, **settings)
    assert get_computed_fit_count(capsys) == 0
    assert (ws.folder / "output/submission.csv").read_bytes() == content
    oof, config = ws.oof("lightgbm"), (ws.folder / "output/predictions/lightgbm/config.yaml").read_text()
    longer = ws.run(budget=3, **settings)
    assert set(first.name) <= set(longer.name)
    assert longer.query("level == 1").bags.sum() > first.query("level == 1").bags.sum()
    write_file(ws.folder / "conf/experiment/again.yaml", config)
    remove_members(ws)
    ws.train(experiment="again")
    assert ws.oof("lightgbm").equals(oof)


@pytest.mark.parametrize(("model", "cutoff"), [("lightgbm", 10), ("xgboost", 10), ("catboost", 17), ("mlp", 1)])
def test_a_fit_that_a_deadline_cuts_off_is_used_and_reproducible(ws, capsys, model, cutoff):
    write_sample_competition(ws.folder, "several")
    settings = {"model": model, "metric": "rmse", "cv__folds": 2, "bag__count": 1, "refit": True, "name": "cut"}
    ws.train(model="linear", metric="rmse", cv__folds=2)  # output/ then remembers the metric and the folds.
    deadlines = iter([0.0, None, None])
    with ws.session(**settings) as session, Dispatcher(session.context, lambda _: next(deadlines)) as dispatcher:
        info, recipe = build_single_member(session, "train")
        if model != "mlp":
            recipe = recipe.with_params(n_estimators=700 if model == "catboost" else 60, early_stopping_rounds=10)
        dispatcher.add_training(training := Training.from_recipe(session.context, recipe, info))
        while not dispatcher.wait_for_fits():
            pass
        member = training.register_member()
        session.print_summary()
    assert member.recipe.model.cutoffs["fold_0_bag_0"] == [cutoff, cutoff]
    assert set(member.recipe.model.cutoffs) == {"fold_0_bag_0", "fold_2_bag_0"}
    assert training.completed[0, 0].last_iteration == cutoff < training.completed[1, 0].last_iteration
    oof, test = ws.oof("cut"), ws.test("cut")
    write_file(ws.folder / "conf/experiment/again.yaml", (ws.folder / "output/predictions/cut/config.yaml").read_text())
    remove_members(ws)
    ws.train(experiment="again", metric="rmse", cv__folds=2)
    assert get_computed_fit_count(capsys) == 3
    assert ws.oof("cut").equals(oof)
    assert ws.test("cut").equals(test)
    assert not [path for path in ws.clean() if path.parent.name in ("fits", "models")]
    np.testing.assert_allclose(ws.predict("input/test.csv", name="cut").y, test.y, rtol=1e-6)


def test_too_small_a_budget_gives_a_submission_and_says_so(ws, capsys):
    write_sample_competition(ws.folder)
    board = ws.run(budget=0.01, metric="auc", cv__folds=2)
    assert len(board) == 1
    assert board.score[0] > 0.9
    assert "budget=0.01 is too small" in capsys.readouterr().out
    assert len(read_submission(ws.folder)) == 100


@pytest.mark.usefixtures("_counted_clock")
def test_an_interrupted_run_leaves_a_recorded_submission_and_a_leaderboard(ws, monkeypatch):
    write_sample_competition(ws.folder, "regression")
    write_file(ws.folder / "conf/portfolio/few.yaml", "bags: 1\nlevels: [[linear]]\nmembers: [decision_tree, knn]")
    finish_work, contents = BudgetRun._finish_work, []

    def finish_two_members(run, training):
        finish_work(run, training)
        contents.append((ws.folder / "output/submission.csv").read_bytes())
        if len(contents) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(BudgetRun, "_finish_work", finish_two_members)
    with pytest.raises(KeyboardInterrupt):
        ws.run(portfolio="few", budget=30, metric="rmse", cv__folds=2)
    assert (ws.folder / "output/submission.csv").read_bytes() != contents[0]
    assert len((ws.folder / "output/leaderboard.csv").read_text().splitlines()) == 3
    np.testing.assert_allclose(ws.predict("input/test.csv").y, read_submission(ws.folder).y, rtol=1e-6)


def test_a_proposal_is_retained_only_for_a_gain_beyond_chance(ws):
    write_sample_competition(ws.folder, "regression", rows=2100)
    context, generator = open_context(ws), np.random.default_rng(0)
    evaluator, y = StackEvaluator(context), context.data.y
    stack = evaluator.add_member("first", y + generator.normal(size=y.shape))
    assert evaluator.measure_gain(y + generator.normal(size=y.shape))[1]
    copies = [stack.predictions + 0.3 * generator.normal(size=y.shape) for _ in range(100)]
    assert sum(evaluator.measure_gain(copy)[1] for copy in copies) <= 4


@pytest.mark.usefixtures("_counted_clock")
def test_a_long_budget_searches_and_stops_when_nothing_lowers_the_loss(ws, capsys, monkeypatch):
    write_sample_competition(ws.folder, "regression")
    write_file(
        ws.folder / "conf/portfolio/few.yaml", "bags: 1\nlevels: [[linear]]\nmembers: [linear, knn, decision_tree]"
    )
    monkeypatch.setattr("stackyard.search.proposals.MAX_CONSECUTIVE_REJECTIONS", 5)
    monkeypatch.setattr("stackyard.stages.run._train_levels", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        ws.run(portfolio="few", budget=3000, metric="rmse", cv__folds=2)
    assert "early, since nothing" in capsys.readouterr().out
    assert read_submission(ws.folder).y.corr(ws.test("linear").y.reset_index(drop=True)) > 0.8
    assert len(ws.analysis.cv_against_time()) >= 3
    fits, models = (len(list(ws.folder.glob(f"output/store/{kind}/*-*-*"))) for kind in ("fits", "models"))
    assert fits > models == 2 * ws.leaderboard().bags.sum()


def test_the_time_reserved_for_a_stacker_counts_its_feature_sets(ws):
    write_sample_competition(ws.folder, rows=2000)
    with ws.session(metric="auc") as session:
        context = session.context
        entries = [{"model": "gbm", "passthrough": True, "features": features} for features in ([], ["crosses"])]
        levels = StackLevels(session.builder, [session.builder.select_entries([entry]) for entry in entries], {}, False)
        costs = CostModel(lambda recipe: estimate_shape(context, recipe))
        plain, wide = (estimate_stacker_seconds(context, costs, outline, 5) for outline in levels.build_outlines())
    assert wide > 1.2 * plain


def test_members_that_are_unfinished_when_it_is_late_are_omitted(ws, capsys):
    write_sample_competition(ws.folder)
    ws.train(model="linear", metric="auc", cv__folds=2)
    with ws.session() as session:
        entries = session.builder.select_entries(["linear", "knn"])
        requests = [
            (MemberInfo(entry.title, "train"), session.builder.build_from_entry(entry, {})) for entry in entries
        ]
        members = train_members(session.context, requests, is_late=lambda: True)
    assert [member.name for member in members] == ["linear"]
    assert "The budget ended before these were finished: knn." in capsys.readouterr().out


@pytest.mark.usefixtures("_counted_clock")
def test_a_rerun_omits_the_stackers_that_the_budget_omitted(ws, capsys, monkeypatch):
    write_sample_competition(ws.folder)
    write_file(ws.folder / "conf/portfolio/few.yaml", "bags: 1\nlevels: [[linear, hill, gbm]]\nmembers: [linear, knn]")
    settings = {"portfolio": "few", "metric": "auc", "cv__folds": 3, "budget": 3, "levels": [["linear", "hill", "gbm"]]}
    with monkeypatch.context() as patch:
        patch.setattr("stackyard.stages.run._BLENDING_SECONDS", 100)
        names = set(ws.run(**settings).name)
    assert "stack_gbm" not in names
    content = (ws.folder / "output/submission.csv").read_bytes()
    assert set(ws.run(**settings).name) == names
    assert get_computed_fit_count(capsys) == 0
    assert (ws.folder / "output/submission.csv").read_bytes() == content
