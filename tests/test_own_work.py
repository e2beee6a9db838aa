"""Pseudo-labels, custom models, importance, feature selection and final submissions."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHAPES, get_scores, make_rows, write_competition, write_file

from stackyard import UserError

MODELS = """
import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def factory(trees):
    return make_pipeline(StandardScaler(), ExtraTreesRegressor(trees, random_state=42))

class Cheat:
    "It repeats any validation label that it was shown."
    def fit(self, x, y, X_val, y_val):
        self.seen, self.mean = dict(zip(X_val[:, 0], y_val)), y.mean()
    def predict(self, x):
        return np.array([self.seen.get(value, self.mean) for value in x[:, 0]])

class Dated:
    def fit(self, frame, y):
        self.days = y.mean() / frame["when"].dt.day.mean()
    def predict(self, frame):
        return self.days * frame["when"].dt.day
"""


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "options", [{}, {"pseudo_soft": False, "pseudo_threshold": 0.6, "pseudo_weight": 0.5}], ids=["soft", "hard"]
)
def test_pseudo_labels_teach_a_weak_student_every_shape(ws, shape, options):
    answers = dict.fromkeys(["low", "mid", "top"], 0.3) if shape == "multiclass" else None
    write_competition(ws.folder, *make_rows(shape, 1700), test_rows=1500, answers=answers)
    ws.train(model="linear", metric=SHAPES[shape], cv__folds=2)
    ws.train(model="decision_tree", name="alone", bag__count=1)
    ws.train(model="decision_tree", pseudo="linear", name="taught", bag__count=1, **options)
    distances = {name: (ws.test(name) - ws.test("linear")).abs().mean(axis=None) for name in ("alone", "taught")}
    assert distances["taught"] < 0.9 * distances["alone"]


def test_no_scored_label_comes_back_through_pseudo_labels(ws):
    x, y = make_rows(rows=700)
    x["fold"], results = np.arange(700) % 3, []
    for flip in (False, True):
        y.loc[30, "y"] ^= flip
        write_competition(ws.folder, x, y, test_rows=400)
        ws.train(model="lightgbm", metric="auc", cv="column", cv__column="fold", bag__count=1, name="teacher")
        ws.train(model="linear", pseudo="teacher", name="student")
        results.append(ws.oof("student").y)
    assert results[0][30] == results[1][30]
    assert not results[0].equals(results[1])


def test_with_pseudo_labels_a_shuffled_target_scores_as_chance_and_some_teachers_are_refused(ws):
    x, y = make_rows(rows=2000)
    write_competition(
        ws.folder,
        pd.concat([x, x.assign(id=x.id + 2000)], ignore_index=True),
        pd.concat([y.sample(frac=1, random_state=0)] * 2, ignore_index=True),
        2000,
    )
    ws.train(model="decision_tree", metric="auc", cv__folds=3, name="teacher")
    assert ws.run(portfolio="tiny", pseudo="teacher").score.between(0.45, 0.54).all()
    ws.import_(name="mate", file=ws.export(name="teacher"))
    for teacher, reason in (("blend", "other members' predictions"), ("mate_teacher", "imported")):
        with pytest.raises(UserError, match=reason):
            ws.train(model="linear", pseudo=teacher)


def test_custom_models(ws):
    x, y = make_rows("regression")
    x["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(x.id % 28, "D")
    write_competition(ws.folder, x, y)
    write_file(ws.folder / "mine.py", MODELS)
    write_file(ws.folder / "conf/model/factory.yaml", "regressor: {_target_: mine.factory, trees: 5}")
    write_file(ws.folder / "conf/model/cheat.yaml", "regressor: {_target_: mine.Cheat}")
    write_file(ws.folder / "conf/model/dated.yaml", "regressor: {_target_: mine.Dated}\nencoding: frame")
    for model in ("factory", "cheat", "dated"):
        board = ws.train(model=model, metric="rmse", cv__folds=2, refit=model == "cheat", name=model).set_index("name")
    assert (board.bags["factory"], board.score["factory"] < 1.2) == (3, True)
    assert board.score["cheat"] == pytest.approx(y.y[:300].std(), rel=0.02)
    assert np.corrcoef(ws.test("dated").y, x.when.dt.day[300:])[0, 1] > 0.999


def test_a_librarys_class_stops_early_once_it_has_a_patience(ws):
    from xgboost import XGBRegressor

    x, y = make_rows("regression")
    write_competition(ws.folder, x, y.sample(frac=1, random_state=0, ignore_index=True))
    for patience in (None, 3):
        board = ws.train(
            model=XGBRegressor(early_stopping_rounds=patience), metric="rmse", bag__count=1, name=f"p{patience}"
        )
    assert get_scores(board)["p3"] < 0.93 * get_scores(board)["pNone"]


def write_noisy_competition(ws, columns):
    x, y = make_rows("regression", rows=700)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(700, columns))).add_prefix("noise")
    write_competition(ws.folder, x.join(noise), y)


def test_permutation_importance_of_the_ensemble_tells_noise_from_signal(ws):
    write_noisy_competition(ws, 3)
    ws.run(portfolio="tiny", metric="rmse")
    table = ws.importance()
    assert table.index[:3].tolist() == ["a", "b", "colour"]
    # Shuffling a column of weight w and variance v adds 2 w² v to the squared error.
    assert table["loss rises by"][:2].tolist() == pytest.approx([8, 2], rel=0.2)
    assert (table["loss rises by"][3:].abs() < 4 * table.error[3:] + 1e-3).all()
    assert "Permutation importance" in ws.report().read_text(encoding="utf-8")


def test_select_recovers_what_noise_costs_and_a_sweep_ranks_its_ideas(ws, capsys):
    write_noisy_competition(ws, 40)
    ws.train(model="knn", metric="rmse", cv__folds=3)
    ws.sweep("train", "model=knn", "features=arithmetic,select", "trial=2", "against=knn")
    ranking = capsys.readouterr().out.partition("The ideas, best first:")[2].splitlines()[2:]
    assert [line.split()[0] for line in ranking] == ["knn-select", "knn-arithmetic"]
    results = get_scores(ws.train(model="knn", features="select", name="selected"))
    assert results["selected"] < 0.6 * results["knn"]


def test_the_second_final_is_the_one_that_differs(ws):
    x, y = make_rows("regression", rows=900)
    write_competition(ws.folder, x, y, test_rows=100)
    generator = np.random.default_rng(0)
    errors = generator.normal(size=(2, 900))
    errors /= errors[:, :800].std(axis=1, keepdims=True)
    for name, error in (("best", errors[0]), ("twin", 1.01 * errors[0]), ("other", 1.02 * errors[1])):
        predictions = x[["id"]].assign(y=y.y + error)
        predictions[:800].to_csv(ws.folder / "oof.csv", index=False)
        predictions[800:].to_csv(ws.folder / "test.csv", index=False)
        ws.import_(name=name, oof="oof.csv", test="test.csv", metric="rmse")
    table = ws.finals(public_share=0.5)
    assert table.index.tolist() == ["best", "other", "twin"]
    # An RMSE of 1 on n rows has a standard error of 1 / sqrt(2 n), and a gap between two of 1 / sqrt(n).
    assert table["public noise"]["other"] == pytest.approx(1.96 / 50**0.5, rel=0.2)
    np.testing.assert_allclose(pd.read_csv(ws.folder / "output/final_2.csv").y, ws.test("other").y)
