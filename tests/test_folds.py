"""Folds partition the rows, imitate test, and stay the same across releases."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import make_rows, read_submission, read_train, write_competition, write_sample_competition

from stackyard.config.models import BagSettings
from stackyard.errors import UserError
from stackyard.fitting.bags import draw_bag
from stackyard.validation.folds import FoldPlan


def load_folds(ws, **settings):
    with ws.session(**settings) as session:
        folds = session.context.folds
    return folds, [folds.get_fold(index) for index in range(len(folds))]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["plain", "stratified", "grouped", "stratified_grouped", "repeated"])
def test_folds_partition_the_rows_and_keep_groups_whole(ws, kind, seed):
    x, y = make_rows(seed=seed)
    x["user"] = np.random.default_rng(seed).integers(0, 60, len(x))
    write_competition(ws.folder, x, y)
    grouped = {"cv__group": "user"} if "grouped" in kind else {}
    folds, splits = load_folds(ws, metric="auc", cv=kind, cv__seed=seed, **grouped)
    assert (
        np.bincount(np.concatenate([fold.validation_indices for fold in splits])).tolist()
        == [3 if kind == "repeated" else 1] * 300
    )
    for fold in splits:
        assert sorted([*fold.train_indices, *fold.validation_indices]) == list(range(300))
        if grouped:
            assert not set(x.user[fold.train_indices]) & set(x.user[fold.validation_indices])
            assert (
                pd.Series(folds.assign_inner_folds(fold.train_indices, 5))
                .groupby(x.user[fold.train_indices].to_numpy())
                .nunique()
                .max()
                == 1
            )
    if "stratified" in kind:
        assert np.ptp([y.y[fold.validation_indices].sum() for fold in splits]) <= (4 if grouped else 1)


def test_bags_draw_whole_groups():
    groups = np.repeat(np.arange(30), 4)
    rows = draw_bag(BagSettings(rows=0.5), 0, 120, groups, False, ["a"], {}).rows
    assert sorted(np.bincount(groups[rows], minlength=30)) == [0] * 15 + [4] * 15


def test_groups_from_the_id(ws):
    x, y = make_rows()
    write_competition(ws.folder, x.assign(id=[f"{row // 4:04}_{row % 4}" for row in range(400)]), y)
    ws.inspect(metric="auc", cv="grouped", cv__group="id", cv__pattern=r"^(\d+)_")
    assert ws.folds().groupby(lambda name: name[:4]).fold.nunique().max() == 1
    ws.train(model="decision_tree", keep_id=True, features="codes")
    assert "id:part2" in ws.analysis.importance().index


def test_a_later_test_set_gets_time_folds_and_the_latest_rows(ws, capsys):
    x, y = make_rows("regression", rows=700)
    x["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(x.id // 5, "D")
    y_true = write_competition(
        ws.folder, x, y + 30 * (x[["id"]].to_numpy() >= 540)
    )  # Only the last block has the jump.
    board = ws.run(portfolio="tiny", metric="rmse")
    assert "time order" in capsys.readouterr().out
    oof = ws.oof("lightgbm", "stack_linear", "blend")
    assert oof.isna().sum().tolist() == [100, 200, 300]
    shared = oof.dropna().index
    expected = np.sqrt(((oof.lightgbm - read_train(ws.folder).y)[shared] ** 2).mean())
    assert board.set_index("name").score["lightgbm"] == pytest.approx(expected)
    assert ws.test("decision_tree").y.mean() == pytest.approx(y_true.y.mean(), abs=2)
    assert len(read_submission(ws.folder)) == 100
    for fold in load_folds(ws, cv="time", cv__gap=7)[1]:
        assert x.day[fold.validation_indices].min() - x.day[fold.train_indices].max() == pd.Timedelta(days=8)


def test_folds_are_shared_through_a_file(ws):
    write_sample_competition(ws.folder)
    ws.train(model="decision_tree", metric="auc", cv__seed=5)
    exported, file = ws.folds(), ws.export() / "folds.csv"
    pd.read_csv(file)[::-1].to_csv(file, index=False)
    ws.inspect(cv="file", cv__file=file)
    assert ws.folds().equals(exported)
    assert ws.leaderboard().name.tolist() == ["decision_tree"]


def make_visits(seed, effect=2.0, new_in_test=True):
    """Return several rows per person, whose level shifts the target."""
    random = np.random.default_rng(seed)
    x, y = make_rows("regression", rows=1200, seed=seed)
    person = np.arange(1200) // 6 if new_in_test else random.integers(0, 200, 1200)
    person = random.permutation(200)[person]
    return x, y.add(effect * random.normal(size=200)[person], axis=0), person


SPELLINGS = {
    "a name": lambda x, person: x.assign(who=[f"p{code}" for code in person]),
    "a number": lambda x, person: x.assign(who=person),
    "a measurement": lambda x, person: x.assign(height=np.sqrt(person + 0.5)),
    "a part of the id": lambda x, person: x.assign(id=[f"{code}_{row}" for row, code in enumerate(person)]),
    "a day": lambda x, person: x.assign(when=pd.Timestamp("2020-01-01") + pd.to_timedelta(person * 24 + x.id % 6, "h")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_groups_that_test_lacks_stay_whole(ws, spelling):
    x, y, person = make_visits(len(spelling))
    write_competition(ws.folder, SPELLINGS[spelling](x, person), y, test_rows=300)
    for fold in load_folds(ws, metric="rmse")[1]:
        assert not set(person[fold.train_indices]) & set(person[fold.validation_indices])


@pytest.mark.parametrize("case", [{"effect": 0}, {"new_in_test": False}])
def test_random_folds_stay_where_a_group_is_shared_or_has_no_effect(ws, case):
    x, y, person = make_visits(0, **case)
    write_competition(ws.folder, x.assign(who=person), y, test_rows=300)
    assert load_folds(ws, metric="rmse")[0].description == "5 stratified folds"


def test_with_hidden_groups_cv_predicts_the_test_score_and_run_warns_of_other_folds(ws, capsys):
    x, y, person = make_visits(1)
    y_true = write_competition(ws.folder, SPELLINGS["a name"](x, person), y, test_rows=300)
    ws.run(portfolio="tiny", metric="rmse")
    error = np.sqrt(np.mean((read_submission(ws.folder).y - y_true.y) ** 2))
    assert ws.submissions().cv[1] == pytest.approx(error, rel=0.2)
    assert "Warning" not in capsys.readouterr().out
    ws.run(portfolio="tiny", cv="plain")
    assert ws.submissions().cv[2] < 0.6 * error
    assert capsys.readouterr().out.endswith("Use cv=grouped cv.group=who\n")


@pytest.mark.parametrize("in_test_too", [False, True])
def test_copies_share_a_fold_unless_test_has_them_too(ws, in_test_too):
    x, y = make_rows(rows=600)
    source = np.random.default_rng(0).integers(0, 300, 600)
    source = source if in_test_too else np.append(source[:400], np.arange(400, 600))
    copied = x.iloc[source].reset_index(drop=True).assign(id=range(600))
    write_competition(ws.folder, copied, y.iloc[source].reset_index(drop=True), test_rows=200)
    are_disjoint = [
        not set(source[fold.train_indices]) & set(source[fold.validation_indices])
        for fold in load_folds(ws, metric="auc")[1]
    ]
    assert are_disjoint == [not in_test_too] * 5


@pytest.mark.parametrize("overrides", [{}, {"cv__time": "day", "cv__group": "who"}])
def test_time_and_groups_hold_together(ws, overrides):
    x, y, person = make_visits(2)
    day = np.where(x.id < 900, np.random.default_rng(0).integers(0, 90, 1200), 100)
    x = x.assign(who=person, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"))
    write_competition(ws.folder, x, y, test_rows=300)
    for fold in load_folds(ws, metric="rmse", **overrides)[1]:
        assert day[fold.train_indices].max() < day[fold.validation_indices].min()
        assert not set(person[fold.train_indices]) & set(person[fold.validation_indices])
        assert min(len(fold.train_indices), len(fold.validation_indices)) > 20


@pytest.mark.parametrize(("name", "slope", "ordered"), [("week", 0, True), ("k", 0.1, True), ("customer", 0, False)])
def test_a_later_number_orders_the_folds_if_it_is_a_time(ws, name, slope, ordered):
    x, y = make_rows("regression", rows=700)
    write_competition(ws.folder, x.assign(**{name: x.id // 5}), y.add(slope * (x.id // 5), axis=0))
    assert (load_folds(ws, metric="rmse")[0].time_column == name) == ordered


def test_many_small_groups_are_spread_evenly(ws):
    x, y = make_rows(rows=9000)
    write_competition(ws.folder, x.assign(pair=x.id // 2), y)
    splits = load_folds(ws, metric="auc", cv__group="pair")[1]
    assert all(not set(fold.train_indices // 2) & set(fold.validation_indices // 2) for fold in splits)
    assert np.ptp([len(fold.validation_indices) for fold in splits]) < 150


RELEASED_KEYS = {
    "auto": "5a1217cafb73d5788b6c",
    "plain": "0894c4aa408ab944836b",
    "repeated": "bc9f558582b7a98d05b6",
    "grouped": "eda6d43148f375fa1fd0",
    "time": "5a1217cafb73d5788b6c",
}


@pytest.mark.parametrize("kind", RELEASED_KEYS)
def test_plain_folds_have_the_keys_of_the_first_format_and_survive_serialisation(ws, kind):
    x, y, person = make_visits(0)
    write_competition(ws.folder, x.assign(who=person, day=x.id // 7), y, test_rows=300)
    columns = {"grouped": {"cv__group": "who"}, "time": {"cv__time": "day"}}
    plan = load_folds(ws, metric="rmse", cv=kind, **columns.get(kind, {}))[0]
    copy = FoldPlan.from_record(json.loads(json.dumps(plan.to_record())), plan.to_arrays())
    assert plan.key == copy.key == RELEASED_KEYS[kind]


def test_the_groups_of_a_metric_stay_whole(ws):
    x, y = make_rows("ordered")
    write_competition(ws.folder, x.assign(query=x.id % 20, part=x.id % 3), y)
    for fold in load_folds(ws, metric="ndcg", group="query")[1]:
        assert not set(fold.train_indices % 20) & set(fold.validation_indices % 20)
    with pytest.raises(UserError, match="splits some of them"):
        load_folds(ws, metric="ndcg", group="query", cv="column", cv__column="part")
