"""The command line, the settings, the template and its layers."""

import ast
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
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
from omegaconf import OmegaConf

from stackyard import UserError, Workspace
from stackyard.cli import main
from stackyard.config.compose import load_settings, open_catalog
from stackyard.config.settings import Settings

LAYERS = ["cli", "launcher_slots", "workspace", "stages", "migrations", "reporting", "search", "ensemble", "fitting"]
LAYERS += ["members", "models", "features", "validation", "inference", "dataset", "schema", "metrics", "io", "engine"]
BASE = ["usercode", "store", "keys", "config", "console", "digest", "errors", "arrays"]
SHARED = ROOT.parent / "shared/kaggle-files"
METRICS = {
    "amazon-access": "auc",
    "bike-sharing-demand": "rmsle",
    "house-prices": "rmsle",
    "leaf": "logloss",
    "mercedes": "r2",
    "nomad2018": "rmsle",
    "s3e13-disease": "map3",
    "s3e19-sales": "smape",
    "s3e26-cirrhosis": "logloss",
    "s3e5-wine": "qwk",
    "s4e3-steel": "auc",
    "s5e3-rainfall": "auc",
    "spaceship-titanic": "accuracy",
    "titanic": "accuracy",
}


def test_imports_point_one_way():
    order, source = LAYERS + BASE, ROOT / "src/stackyard"
    for path in source.rglob("*.py"):
        layer = path.relative_to(source).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if not layer.startswith("__") else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("stackyard"):
                for imported_layer in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert order.index(imported_layer) >= order.index(layer), f"{path} imports {imported_layer}"
                    assert layer != "engine" or imported_layer in ("engine", *BASE), f"{path} knows of {imported_layer}"


def list_imported_modules(directory, *arguments):
    script = (
        f"import sys; from stackyard.cli import main; assert not main({list(arguments)}); print(*sys.modules, "
        "file=sys.stderr)"
    )
    return set(
        subprocess.run(
            [sys.executable, "-c", script], cwd=directory, capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_the_demo_runs_and_neither_help_nor_a_rerun_imports_a_model_library(tmp_path):
    assert not list_imported_modules(tmp_path, "--help") & {"numpy", "hydra"}
    run_cli(tmp_path, "demo")
    assert pd.read_csv(tmp_path / "demo/output/leaderboard.csv").score.min() > 0.95
    assert not list_imported_modules(tmp_path, "demo") & {
        "sklearn",
        "lightgbm",
        "xgboost",
        "catboost",
        "scipy",
        "optuna",
    }
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train modle=linear", "Did you mean 'model'"),
        ("train model=lightgmb", "Did you mean 'lightgbm'"),
        ("train metric=aucc", "Did you mean 'auc'"),
        ("train bag.row=0.5", "Did you mean 'bag.rows'"),
        ("train model=lightgbm model.params.num_leafs=5", "num_leaves"),
        ("train model.params.num_leaves=5", "none is chosen"),
        ("train features=[crosses,txt]", "Did you mean 'text'"),
        ("train model=linear,knn", "add -m"),
        ("train bag.count=many", "bag.count"),
        ("train bag.rows=7", "fraction"),
        ("train lightgbm", "key=value"),
        ("train model=linear drop=[color]", "Did you mean 'colour'"),
        ("train model=linear name=../up", "cannot name"),
        ("run levels=[[lineer]]", "Did you mean 'linear'"),
        ("clean name=x", "clean does not use name="),
        ("submit model=linear", "submit does not use model=, which is for run, train"),
        ("inspect bag.count=2", "inspect does not use bag.count="),
        ("stack", "no members"),
        ("submit", "no member"),
        ("run input=nowhere", "no train file"),
    ],
)
def test_a_mistake_gets_one_clear_message(tmp_path, monkeypatch, capsys, arguments, message):
    write_sample_competition(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine may have a GPU")
def test_no_gpu_is_a_clear_error(ws):
    with pytest.raises(UserError, match="needs an NVIDIA GPU"):
        ws.run(device="gpu")


def test_sweeps_accumulate_and_levels_go_to_any_depth(ws):
    write_sample_competition(ws.folder)
    board = ws.sweep("train", "model=linear,decision_tree", "bag.rows=0.6,0.9", "metric=auc")[-1]
    assert sorted(board.overrides) == ["bag.rows=0.6"] * 2 + ["bag.rows=0.9"] * 2
    ws.stack(members=["linear*", "decision_tree-rows_0.9"], exclude="*0.6", name="chosen")
    assert ws.config("chosen")["members"] == ["linear-rows_0.9", "decision_tree-rows_0.9"]
    ws.stack(best=2, passthrough=True, name="best")
    assert ws.config("best")["members"] == ["linear-rows_0.6", "linear-rows_0.9"]
    assert (
        ws.run(portfolio="tiny", levels=[["linear", "hill"], ["linear", "gbm"]]).set_index("name").level["blend"] == 4
    )


def test_plain_blends_equal_their_formulas(ws):
    write_sample_competition(ws.folder, "regression")
    ws.train(portfolio="tiny", metric="rmse")
    member_predictions = ws.test("linear", "lightgbm", "decision_tree")
    expected = {
        "mean": member_predictions.mean(axis=1),
        "median": member_predictions.median(axis=1),
        "geometric": member_predictions.prod(axis=1) ** (1 / 3),
        "weighted": member_predictions @ [0.5, 0.25, 0.25],
    }
    for name, values in expected.items():
        ws.blend(
            blend=name,
            members=list(member_predictions),
            name=name,
            **({"blend__params__weights": [2, 1, 1]} if name == "weighted" else {}),
        )
        assert ws.test(name).y.tolist() == pytest.approx(values.tolist())
    blend_scores = get_scores(ws.blend(members=list(member_predictions), name="fitted"))
    assert blend_scores["fitted"] < blend_scores["mean"]


def test_init_creates_a_directory_whose_conf_takes_precedence(tmp_path, capsys):
    Workspace(tmp_path).stage("init")
    write_sample_competition(tmp_path)
    config = tmp_path / "conf/config.yaml"
    config.write_text(config.read_text().replace("metric: null", "metric: brier"))
    run_cli(tmp_path, "init")
    Workspace(tmp_path).inspect()
    assert "scored by brier" in capsys.readouterr().out
    assert "metric: brier" in run_cli(tmp_path, "run", "--cfg", "job")
    result = subprocess.run(
        ["make", "-n", "train", "ARGS=-m model=a,b"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "stackyard train -m model=a,b" in result.stdout


@pytest.mark.skipif(not SHARED.exists(), reason="the published competition files are not beside this checkout")
@pytest.mark.parametrize("name", METRICS)
def test_published_files_give_a_valid_submission(ws, name):
    ws.train(input=SHARED / name, metric=METRICS[name], model="decision_tree", cv__folds=2)
    result = pd.read_csv(ws.submit(input=SHARED / name), dtype=str)
    sample = pd.read_csv(next((SHARED / name).glob("*ubmission.csv"), SHARED / name / "test.csv"), dtype=str)
    assert list(result) == (
        ["id", "formation_energy_ev_natom", "bandgap_energy_ev"] if name == "nomad2018" else list(sample)
    )
    assert result.iloc[:, 0].equals(sample.iloc[:, 0])
    assert result.notna().all(axis=None)


def test_the_catalog_merges_defaults_as_hydra_does(tmp_path):
    write_file(tmp_path / "conf/model/self_first.yaml", "defaults: [_self_, lightgbm_xt]\nparams: {num_leaves: 1e3}\n")
    write_file(tmp_path / "conf/model/no_self.yaml", "defaults: [self_first]\nparams: {max_bin: 9}\n")
    write_file(tmp_path / "conf/model/other_group.yaml", "defaults: [/stack/gbm@_here_, _self_]\nname: other\n")
    catalog = open_catalog(tmp_path, [])
    for name in ("lightgbm_margin", "mlp_wide", "self_first", "no_self"):
        assert catalog.load_spec("model", name) == OmegaConf.to_container(catalog.compose_config(f"model/{name}").model)
    assert catalog.load_spec("model", "other_group") == catalog.load_spec("stack", "gbm") | {"name": "other"}


def test_a_single_bag_enters_a_name_only_in_a_sweep(ws):
    write_sample_competition(ws.folder)
    board = ws.train("bag.count=1", model="decision_tree", metric="auc", cv__folds=2)
    assert board[["name", "overrides"]].to_numpy().tolist() == [["decision_tree", "bag.count=1"]]
    assert "decision_tree_tuned" in set(ws.tune(model="decision_tree", bag__count=2, tune__trials=2).name)
    board = ws.sweep("train", "model=extra_trees", "model.params.n_estimators=3", "bag.count=1,2")[-1]
    assert {"extra_trees-bags_1-n_estimators_3", "extra_trees-bags_2-n_estimators_3"} <= set(board.name)


@pytest.mark.parametrize("column", ["${x}", "${seed}", "\\${seed}"])
def test_a_column_name_stays_text_in_the_config_of_a_member(ws, capsys, column):
    x, y = make_rows()
    write_competition(ws.folder, x.rename(columns={"gappy": column}), y)
    ws.train(model="linear", name="original", drop=[column], metric="auc", cv__folds=2)
    write_file(
        ws.folder / "conf/experiment/copy.yaml", (ws.folder / "output/predictions/original/config.yaml").read_text()
    )
    ws.train("drop=[]", model="linear")
    ws.train(experiment="copy", name="copy")
    assert get_computed_fit_count(capsys) == 0
    assert ws.config("copy")["drop"] == [column]


def test_diff_and_the_leaderboard_show_what_differs(ws):
    x, y = make_rows()
    write_competition(ws.folder, x.assign(cost=1 + x.id % 3), y)
    ws.train(model="linear", name="plain", metric="auc", cv__folds=2)
    ws.train(model="linear", name="narrow", drop=["b"])
    board = ws.train(model="linear", name="narrow_and_strong", model__params__alpha=9)
    assert board.set_index("name").overrides["narrow_and_strong"] == "model.params.alpha=9 drop=[b]"
    assert ws.diff("plain", "narrow").to_dict("index") == {"drop": {"plain": "[]", "narrow": "[b]"}}
    assert ws.diff("narrow", "narrow").empty
    board = ws.train(model="linear", name="weighted", weight="cost")
    assert board.overrides.tolist() == ["drop=[b] weight=cost"]
    assert ws.diff("weighted", "narrow").loc["schema.task.weight"].tolist() == ["cost", "(none)"]


def test_the_kaggle_notebook_takes_the_directory_with_the_competition(tmp_path):
    write_sample_competition(tmp_path / "download")
    write_file(tmp_path / "kaggle/input/a-wheels/training_tools-1.0-py3-none-any.whl", "")
    write_file(tmp_path / "kaggle/input/b-original/train.csv", "a,y\n1,0\n")
    shutil.copytree(tmp_path / "download/input", tmp_path / "kaggle/input/competitions/titanic")
    notebook = json.loads((ROOT / "notebooks/kaggle-starter.ipynb").read_text())
    code = "\n".join("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
    code = code.replace('"/kaggle/', f'"{tmp_path}/kaggle/').replace('portfolio="quick"', 'model="linear", levels=[]')
    exec(code, {})
    assert len(pd.read_csv(tmp_path / "kaggle/working/submission.csv")) == 100


@pytest.mark.parametrize(
    "overrides",
    [
        "bag.count=2 model=lightgbm model.params.num_leaves=7 +model.params.path_smooth=1 cv=time cv.folds=3",
        "features=[crosses] features.crosses.pairs=3 ++bag.jitter.alpha=2 extra={weight:0.5} seed=${cv.folds}",
        "experiment=bagged_trees bag.rows=0.7 ++related.visits.key={a:b} ~bag.shuffle levels=[[linear],[hill]]",
    ],
)
def test_settings_equal_those_that_hydra_composes(tmp_path, overrides):
    catalog = open_catalog(tmp_path, [])
    composed = catalog.compose_config("config", overrides.split())
    expected = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), composed))
    load_settings(catalog, [*overrides.split(), "seed=9", "metric=auc"])  # It must leave no trace in the next.
    assert load_settings(catalog, overrides.split()) == expected
