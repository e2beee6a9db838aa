"""Built-in feature steps and encoders, and the step interface: caching, keys and sparse output."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import (
    ROOT,
    get_computed_fit_count,
    get_scores,
    make_rows,
    run_cli,
    write_competition,
    write_file,
    write_sample_competition,
)
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from test_text import make_target

from stackyard import Workspace
from stackyard.features.encoders import create_encoder
from stackyard.features.numeric import GroupStatistics
from stackyard.features.pipeline import Pipeline
from stackyard.features.step import Features, infer_column_kinds
from stackyard.store.step_cache import StepCache
from stackyard.usercode.loading import instantiate_spec

FEATURE_SETS = ["arithmetic", "codes", "crosses", "dates", "group_stats", "pairs", "singles", "text"]
LOGGING_STEPS = """
from pathlib import Path
def log_call():
    with open(Path(__file__).with_name("calls.log"), "a") as log:
        log.write("x")
def add_double(rows):
    log_call()
    return rows.assign(c=rows.a * 2)
class Transformer:
    def fit(self, rows, target):
        self.mean = target.mean()
    def transform(self, rows):
        return add_double(rows).assign(d=rows.b + self.mean)
"""


def make_mixed_rows(row_count):
    """Return `make_rows` with a column for every feature set to work on, and a noise category of 900 levels."""
    x, y = make_rows(rows=row_count)
    generator = np.random.default_rng(0)
    x["noise"] = [f"n{level}" for level in generator.integers(0, 900, row_count)]
    x["cabin"] = [f"{'ABC'[a]}/{b}/{c}" for a, b, c in generator.integers([0, 10, 0], [3, 99, 3], (row_count, 3))]
    x["review"] = [" ".join(f"w{word}" for word in words) for words in generator.integers(0, 300, (row_count, 6))]
    x["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(0, 9000, row_count), "h")
    return x, y


def add_signal(feature_set, x, generator):
    """Return a target that `feature_set` exposes, after adding to `x` any columns that it depends on."""
    match feature_set:
        case "crosses" | "pairs":
            x["p"], x["q"] = generator.integers(0, 12, (2, len(x))) * 37 % 101
            return generator.normal(size=(101, 101))[x.p, x.q]
        case "singles":
            x["p"] = generator.integers(0, 400, len(x))
            return generator.normal(size=400)[x.p]
        case "group_stats":
            x["shop"] = [f"s{level}" for level in generator.integers(0, 100, len(x))]
            x["a"] += 20 * generator.normal(size=100)[pd.factorize(x.shop)[0]]
            return x.a - x.groupby("shop").a.transform("mean")
        case "codes":
            return x.cabin.str[2:4].astype(int) / 30
        case "text":
            return x.review.str.count(r"\bw1?\d\b") * 1.5
        case "arithmetic":
            return np.tanh(x.a / x.b)
    return np.cos(x.when.dt.hour / 24 * 2 * np.pi)


@pytest.mark.parametrize("feature_set", FEATURE_SETS)
def test_feature_set_exposes_its_signal(feature_set):
    x, generator = make_mixed_rows(2500)[0].drop(columns="id"), np.random.default_rng(1)
    y = np.asarray(add_signal(feature_set, x, generator) + 0.1 * generator.normal(size=len(x)))
    x = x.astype({name: "category" for name, dtype in x.dtypes.items() if dtype.kind == "O"})
    step = instantiate_spec(yaml.safe_load((ROOT / f"conf/features/{feature_set}.yaml").read_text())[feature_set])
    encoding, model = "one_hot", DecisionTreeRegressor(min_samples_leaf=10, random_state=0)
    if feature_set == "pairs":
        encoding, model = "splines", Ridge(6.0)

    def compute_error(steps, drop):
        pipeline = Pipeline(steps, infer_column_kinds(dict(x.items())), drop, encoding, accepts_sparse=True)
        target = make_target((y[:2000] - y.mean()) / y.std())
        model.fit(pipeline.fit_transform(Features(x[:2000]), target, pd.DataFrame()), y[:2000])
        return np.sqrt(np.mean((model.predict(pipeline.transform(Features(x[2000:]), pd.DataFrame())) - y[2000:]) ** 2))

    assert compute_error({"key": step}, []) < 0.85 * compute_error({}, ["when"] * (feature_set == "dates"))


@pytest.mark.parametrize("encoding", ["codes", "scaled", "splines"])
def test_category_that_groups_the_folds_is_not_encoded(encoding):
    rows = np.arange(1000)  # The inner fold is the row number modulo 5.
    frame = pd.DataFrame(
        {"group": rows % 100, "shop": rows // 10, "region": rows % 5, "unique": rows}, dtype="category"
    )
    encoder = create_encoder(encoding)
    encoder.fit_transform(frame, make_target(np.sin(rows)), ())
    assert set(encoder.names) == {"shop", "region"}


def test_column_of_unique_texts_forms_no_groups():
    x, y = make_rows()
    frame = x[["a"]].assign(colour=x.colour.astype("category"), note=x.id.astype("str").astype("category"))
    columns = GroupStatistics(categories=3, numbers=1).fit_transform(frame, make_target(y.y.to_numpy(float)))
    assert set(columns) == {"a:mean by colour", "a:spread by colour", "a:above mean by colour"}


@pytest.mark.parametrize(("float_count", "category_count"), [(3, 2), (40, 0), (40, 5), (40, 100)])
def test_row_selection_equals_iloc(float_count, category_count):
    generator = np.random.default_rng(0)
    columns = {f"f{index}": generator.normal(size=30) for index in range(float_count)}
    columns |= {f"c{index}": pd.Categorical(generator.choice(["a", "b"], 30)) for index in range(category_count)}
    frame = pd.DataFrame(columns, index=range(100, 130))[generator.permutation(list(columns))]
    for rows in (generator.integers(-30, 30, 50), generator.random(30) < 0.5, np.zeros(0, int)):
        pd.testing.assert_frame_equal(Features(frame).select_rows(rows).frame, frame.iloc[rows])


def test_later_command_reads_every_kind_of_step_from_the_cache(tmp_path, capsys):
    write_sample_competition(tmp_path)
    write_file(tmp_path / "mine.py", LOGGING_STEPS)
    steps = {"row": "add_double", "fold": "Transformer", "table": "add_double, sees_test: true"}
    for name, step in steps.items():
        write_file(tmp_path / f"conf/features/{name}.yaml", f"{name}: {{_target_: mine.{step}}}")
    call_counts = []
    for model in ("linear", "decision_tree"):
        with Workspace(tmp_path) as workspace:  # New workers have nothing in memory.
            for name in steps:
                workspace.train(model=model, features=name, metric="auc", cv__folds=2)
                assert get_computed_fit_count(capsys) == 2
        call_counts.append(len((tmp_path / "calls.log").read_text()))
    assert call_counts[0] == call_counts[1]
    assert "store/steps" in run_cli(tmp_path, "clean", "confirm=true")
    assert not any((tmp_path / "output/store/steps").glob("*"))


def test_cache_is_bounded_and_loads_only_signed_entries(tmp_path):
    cache = StepCache(tmp_path, megabytes=1)
    for number in range(8):
        cache.put(str(number), np.random.default_rng(number).bytes(200_000))
        os.utime(tmp_path / f"{number}.bin", (number, number))
    assert sorted(path.stem for path in tmp_path.iterdir()) == list("34567")
    shutil.copy(tmp_path / "7.bin", tmp_path / "6.bin")
    assert (cache.get("6"), len(cache.get("7"))) == (None, 200_000)


def test_only_an_edit_to_a_used_feature_module_refits(tmp_path, monkeypatch):
    for directory in ("src", "conf"):
        shutil.copytree(ROOT / directory, tmp_path / "clone" / directory)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "clone/src"))
    write_sample_competition(tmp_path)
    arguments = ["train", "model=linear", "features=singles", "metric=auc", "cv.folds=2", "engine.workers=1"]
    package = tmp_path / "clone/src/stackyard/features"
    run_cli(tmp_path, *arguments)
    write_file(package / "new.py", "LIMIT = 1\n")
    assert get_computed_fit_count(run_cli(tmp_path, *arguments)) == 0
    write_file(package / "crosses.py", (package / "crosses.py").read_text() + "LIMIT = 1\n")
    assert get_computed_fit_count(run_cli(tmp_path, *arguments)) == 2


def test_sparse_output_reaches_models_without_conversion_to_dense(ws):
    from scipy import sparse

    def encode_code(rows):  # As a dense matrix, this would take 24 GB.
        entries = np.ones(len(rows)), rows.code.astype(int) * 100_000, np.arange(len(rows) + 1)
        return sparse.csr_matrix(entries, (len(rows), 10**7))

    x, _ = make_rows(rows=800)
    x["code"] = np.arange(len(x)) % 10
    write_competition(ws.folder, x, pd.DataFrame({"y": x.code % 2 * 3 + (x.gappy == 0)}))
    for model in ("linear", "lightgbm", "xgboost", "catboost", "decision_tree"):
        board = ws.train(
            model=model, features=[encode_code], drop=["code"], metric="rmse", cv__folds=2, bag__count=1, name=model
        )
    assert (get_scores(board) < 0.4).all()
    np.testing.assert_allclose(ws.predict("input/test.csv", name="xgboost").y, ws.test("xgboost").y, atol=1e-6)
