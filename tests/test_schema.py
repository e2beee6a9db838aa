"""The schema: its YAML form, how a user supplies and edits it, and how an output directory keeps it."""

import re
import shlex
import shutil
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from loading_helpers import extract_overrides, load_data, make_tables, write_tables

from stackyard import UserError
from stackyard.dataset.new_rows import read_new_file, read_new_rows
from stackyard.inference import columns as column_inference
from stackyard.schema.conversion import format_yaml, from_plain, parse_yaml
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.schema import Schema, TaskSchema
from stackyard.schema.tables import TableSchema
from stackyard.stages import data_loading
from stackyard.stages.stated_schema import read_new_edits, write_schema_file
from stackyard.store.store import Store


def open_data(ws, *overrides, **settings):
    with ws.session(*overrides, **settings) as session:
        session.quiet = False  # As a command does, it prints the notes and remembers the settings.
        return session.context.data


def read_output(capsys):
    return " ".join(capsys.readouterr().out.split())


def edit_file(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def test_any_column_name_survives_yaml_and_many_names_take_few_lines():
    names = ("no", "null", "007", "1e3", "2024-01-31", "~", "a: b", "#", "${x}", "[", " é ", "a\nb", "<<", "=", "*")
    columns = {ColumnKind.TEXT: names, ColumnKind.NUMBER: tuple(f"var_{index}" for index in range(400))}
    schema = Schema(
        TaskSchema(classes=names),
        tables={name: TableSchema(separator="\t") for name in names} | {"train": TableSchema(columns=columns)},
    )
    assert from_plain(Schema, parse_yaml(format_yaml(schema), "")) == schema
    assert format_yaml(schema.tables["train"]).count("\n") < 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tables: {train: {seperator: ';'}}", r"tables\.train named 'seperator'.*'separator'"),
        ("tables: {train: {header: maybe}}", r"tables\.train\.header .* true or false"),
        ("tables: {train: {columns: {word: [a]}}}", r"tables\.train\.columns named 'word'"),
        ("tables: {train: {columns: {text: [a], number: [a]}}}", "several kinds"),
        ("tables: {train: {columns: {text: [color]}}}", "'color'.*'colour'"),
        ("tables: {train: {derived: [{kind: clock}]}}", r"derived\[0\].*'columns'"),
        ("tables: {train: {derived: [{kind: clock, columns: a}]}}", "does not apply"),
        ("tables: {train: {names: [a]}}", "4 columns.*1 names"),
        ("tables: {train: {unpivot: {columns: {x: q_*}}}}", "matches 'q_"),
        ("tables: {shops: {decimal: comma}}", "no table 'shops'"),
        ("tables: [train]", "must be a mapping"),
        ("task: 3", "must be a mapping"),
        ("task: [", "not valid YAML"),
    ],
)
def test_a_faulty_schema_is_refused_with_its_key(ws, text, message):
    write_tables(ws.folder, *make_tables())
    (ws.folder / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        open_data(ws, schema="mine.yaml")


def test_a_schema_states_a_union_names_a_sheet_and_a_kind(tmp_path):
    train, test, sample = make_tables(zip=[1000, 2000, 3000] * 20)
    directory = write_tables(tmp_path, None, None, sample, part_1=train[:10], part_2=train[10:].drop(columns="zip"))
    with pd.ExcelWriter(directory / "new.xlsx") as workbook:
        train.to_excel(workbook, sheet_name="old", index=False)
        test.to_excel(workbook, sheet_name="rows", index=False, header=False)
    schema = """
    tables:
      train: {files: [part_*.csv], columns: {category: [zip]}}
      test: {files: new.xlsx, sheets: rows, header: false, names: [id, a, colour, zip]}
    """
    data = load_data(tmp_path, schema)
    assert data.y[:, 0].tolist() == train.y.tolist()
    assert data.train.zip.isna().tolist() == [False] * 10 + [True] * 30
    assert data.test.zip.tolist() == test.zip.astype(str).tolist()


def test_a_schema_states_unpivoted_columns_and_a_time_of_several_columns(tmp_path):
    rows = pd.DataFrame([(2018 + month // 12, month % 12 + 1) for month in range(30)], columns=["p", "q"])
    wide = rows.assign(sales_north=np.arange(30) + 0.5, sales_south=np.arange(30) + 100.5)
    write_tables(tmp_path, wide[:26], wide[26:].assign(sales_north=None, sales_south=None))
    schema = """
    time: {columns: [p, q], format: '%Y %m'}
    tables:
      train: {unpivot: {columns: {sales: sales_*}, index: shop}}
      test: {unpivot: {columns: {sales: sales_*}, index: shop}}
    """
    data = load_data(tmp_path, schema)
    assert data.y[:, 0].tolist() == [*wide.sales_north[:26], *wide.sales_south[:26]]
    assert (data.time.series, data.time.horizon, data.test["p:date"][0]) == (("shop",), 4, pd.Timestamp("2020-03-01"))


def test_a_schema_file_is_remembered_and_overrides_edit_it(ws, capsys):
    train, test, sample = make_tables(zip=[1000, 2000, 3000] * 20)
    write_tables(ws.folder, train.assign(w=train.id + 1), test, sample)
    (ws.folder / "mine.yaml").write_text("task: {metric: mae, weight: w}\ntables: {train: {columns: {category: zip}}}")
    assert open_data(ws, metric="rmse").columns["zip"].kind == "number"
    open_data(ws, schema="mine.yaml")
    assert "tables.train.columns.category in the schema" in read_output(capsys)
    data = open_data(ws)
    assert (data.columns["zip"].kind, data.schema.task.metric, data.sample_weight[3]) == ("category", "mae", 4)
    assert open_data(ws, weight="2 * w").sample_weight[3] == 8
    assert "Changed since the last command: weight=." in read_output(capsys)
    assert open_data(ws, schema="auto").columns["zip"].kind == open_data(ws).columns["zip"].kind == "number"


def test_edits_to_the_written_schema_are_adopted_and_never_overwritten(ws, capsys):
    write_tables(ws.folder, *make_tables(zip=[1000, 2000, 3000] * 20))
    path = ws.folder / "output/schema.yaml"
    open_data(ws, metric="rmse")
    edit_file(path, "category: [colour]", "categry: [colour, zip]")
    with pytest.raises(UserError, match="categry"):
        open_data(ws)
    edit_file(path, "categry", "category")
    edit_file(path, "metric: rmse", "metric: mae")
    assert open_data(ws).columns["zip"].kind == "category"
    assert "Using the edits to schema.yaml" in read_output(capsys)

    write_tables(ws.folder, *make_tables(zip=[1000, 2000, 3000] * 20, b=0.5))
    data = open_data(ws)
    assert (data.columns["zip"].kind, data.columns["b"].kind, data.schema.task.metric) == ("category", "number", "mae")
    assert "the content of train.csv" in read_output(capsys)
    assert open_data(ws, metric="rmse").schema.task.metric == open_data(ws).schema.task.metric == "rmse"
    assert open_data(ws, schema="auto").columns["zip"].kind == "number"


def test_an_unedited_schema_file_states_nothing_once_the_store_is_deleted(tmp_path):
    store = Store(tmp_path)
    write_schema_file(store, Schema(TaskSchema(metric="auc")))
    shutil.rmtree(store.root)
    assert read_new_edits(store) == {}
    edit_file(store.schema_path, "auc", "logloss")
    assert read_new_edits(store) == {"task": {"metric": "logloss"}}


def test_drop_adds_to_what_is_remembered_and_takes_patterns(ws):
    write_tables(ws.folder, *make_tables(leak_1=range(60), leak_2=range(60), **{"x[0]": range(60)}))
    assert open_data(ws, 'drop=["leak_*"]', metric="rmse").schema.task.drop == ("leak_1", "leak_2")
    open_data(ws, drop=["x[0]"])
    with ws.session() as session:
        assert session.context.drop == session.settings.drop == ["leak_1", "leak_2", "x[0]"]
    assert open_data(ws, "drop=[]").schema.task.drop == open_data(ws).schema.task.drop == ()


def test_the_metric_is_assumed_with_a_warning_and_then_remembered(ws, capsys):
    train, test, sample = make_tables()
    write_tables(ws.folder, train.assign(y=(train.a > 0).astype(int)), test, sample)
    for _ in range(2):
        open_data(ws)
        assert "auc is assumed" in read_output(capsys)
    open_data(ws, metric="logloss")
    assert "Changed metric: from auc to logloss" in read_output(capsys)
    open_data(ws)
    assert "scored by logloss" in read_output(capsys)


def test_newer_inference_does_not_change_the_reading_of_stored_members(tmp_path, monkeypatch):
    write_tables(tmp_path, *make_tables(zip=[1000, 2000, 3000] * 20))
    original = load_data(tmp_path)
    Store(tmp_path / "output").get_members("context").write("member", {})
    infer_kind = column_inference.infer_column_kind
    monkeypatch.setattr(data_loading, "hash_package_source", lambda _: "a later release")
    monkeypatch.setattr(
        column_inference,
        "infer_column_kind",
        lambda reader, name: ColumnKind.CATEGORY if name == "zip" else infer_kind(reader, name),
    )
    for drop in ([], ["colour"]):
        data = load_data(tmp_path, drop=drop)
        assert (data.key, replace(data.schema.task, drop=())) == (original.key, original.schema.task)
        assert re.search(r"tables\.train\.columns.*schema=refresh", data.notes[-1])
    assert (
        load_data(tmp_path, refresh=True).columns["zip"].kind == load_data(tmp_path).columns["zip"].kind == "category"
    )


@pytest.mark.parametrize(("cell", "expected"), [("1.250", 1250), ("1,250", 1.25), ("1.25", 1.25)])
def test_a_file_of_one_row_is_read_with_the_schemas_decimal_mark(tmp_path, cell, expected):
    directory = write_tables(tmp_path, None)
    for name, frame in zip(("train", "test"), make_tables(), strict=False):
        frame.to_csv(directory / f"{name}.csv", index=False, sep=";", decimal=",")
    data = load_data(tmp_path)
    (tmp_path / "new.csv").write_text(f"id;a;colour\n7;{cell};red\n")
    assert read_new_rows(read_new_file(tmp_path / "new.csv", data.schema), data, [], []).a.tolist() == [expected]


@pytest.mark.parametrize("seed", range(4))
def test_predict_and_a_run_from_the_written_schema_both_give_the_submission(ws, seed):
    random = np.random.default_rng(seed)
    shops = random.integers(0, 12, 90)
    train, test, _ = make_tables(
        90, 30, seed, shop=[f"shop{shop}" for shop in shops], mass=[f"{kg}kg" for kg in random.integers(1, 99, 90)]
    )
    ids = [test.id, test.index + 1, test.shop + "_" + test.id.astype(str), "row_" + test.id.astype(str)][seed]
    sample = pd.DataFrame({"id" if seed != 2 else "key": ids, "y": 0}).sample(frac=1, random_state=seed)
    if seed % 2:
        train["y"] = np.where(train.a > 0.3, "churned", "stayed")
    side = pd.DataFrame({"shop": [f"shop{shop}" for shop in range(12)], "area": random.normal(size=12).round(3)})
    directory = write_tables(ws.folder, None, None, sample, shops=side)
    for name, frame in (("train", train), ("test", test)):
        dialect = [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}][random.integers(3)]
        frame.drop(columns=["id"] * (seed == 1)).to_csv(directory / f"{name}.csv", index=False, **dialect)

    ws.train(model="linear", metric=["rmse", "auc"][seed % 2], cv__folds=2)
    expected = ws.submit().read_bytes()
    assert pd.read_csv(ws.folder / "output/submission.csv").iloc[:, 0].tolist() == sample.iloc[:, 0].tolist()
    ws.predict("input/test.csv", to="predicted.csv")
    assert (ws.folder / "predicted.csv").read_bytes() == expected
    ws.train(model="linear", schema="output/schema.yaml", output="second", cv__folds=2)
    assert ws.submit(output="second").read_bytes() == expected
    assert (ws.folder / "second/schema.yaml").read_bytes() == (ws.folder / "output/schema.yaml").read_bytes()


def write_with_columns(**columns):
    return lambda directory: write_tables(directory, *make_tables(**columns))


def write_changed(change):
    return lambda directory: write_tables(directory, *change(*make_tables()))


def write_cp1252(directory):
    path = write_tables(directory, *make_tables()) / "train.csv"
    path.write_bytes(path.read_text().replace("red", "réd").encode("cp1252"))


def write_two_directories(directory):
    for name in ("one", "two"):
        write_tables(directory / name, *make_tables()).rename(directory / "input" / name)


ADVICE = {  # how the input is written, and the key of the override that its refusal suggests
    "words in test": (write_with_columns(**{"a, or b": [1.5, 2.5] * 20 + ["high", "low"] * 10}), "drop"),
    "deep cells": (write_with_columns(x=["[" * 40 + str(row) + "]" * 40 for row in range(60)]), "drop"),
    "renamed": (
        write_changed(lambda train, test, sample: (train, test.rename(columns={"colour": "color"}), sample)),
        "drop",
    ),
    "day or month": (write_with_columns(when="01/02/2021"), "read.dayfirst"),
    "encoding": (write_cp1252, "read.encoding"),
    "two train files": (
        lambda directory: write_tables(
            directory, None, *make_tables()[1:], train_a=make_tables()[0], train_b=make_tables()[0]
        ),
        "read.train",
    ),
    "two directories": (write_two_directories, "input"),
    "two targets": (write_changed(lambda train, test, sample: (train.assign(z=train.id % 5), test)), "target"),
    "unrelated ids": (
        write_changed(
            lambda train, test, sample: (
                train.drop(columns="id"),
                test.drop(columns="id"),
                sample.assign(id=sample.id**2),
            )
        ),
        "id",
    ),
}


@pytest.mark.parametrize("fault", ADVICE)
def test_the_override_that_a_refusal_suggests_works(ws, fault):
    write_input, key = ADVICE[fault]
    write_input(ws.folder)
    with pytest.raises(UserError) as refusal:
        open_data(ws, metric="rmse")
    assert len(open_data(ws, extract_overrides(str(refusal.value), key)[0], metric="rmse").test) == 20


LATE_ADVICE = {  # further columns, the two labels, the sample's answer, and the key of the suggested override
    "codes in test": ({"my size (cm)": ["big", "small"] * 20 + [3, 4] * 10}, (0, 1), 0, "drop"),
    "labels for 0 and 1": ({}, ("<=50K", "it's > 50K"), 1, "classes"),
    "two cases": ({}, ("Ab c", "ab c"), "ab c", "classes"),
}


@pytest.mark.parametrize("fault", LATE_ADVICE)
def test_the_override_that_a_refused_run_suggests_works(ws, fault):
    columns, labels, answer, key = LATE_ADVICE[fault]
    train, test, sample = make_tables(**columns)
    write_tables(ws.folder, train.assign(y=np.array(labels)[(train.a > 0).astype(int)]), test, sample.assign(y=answer))
    settings = {"model": "linear", "metric": "accuracy", "levels": [], "cv__folds": 2, "bag__count": 1}
    with pytest.raises(UserError) as refusal:
        ws.run(**settings)
    assert ws.run(extract_overrides(str(refusal.value), key)[0], **settings).score[0] > 0.75


def test_inspect_warns_only_where_there_is_cause(ws, capsys):
    noise = np.random.default_rng(1).normal(size=900).round(4)
    train, test, sample = make_tables(900, 300, b=noise)
    write_tables(ws.folder, train.assign(y=(train.a + noise[300:] > 0).astype(int)), test, sample)
    ws.inspect(metric="auc")
    assert "Warning" not in read_output(capsys)
    labels = (pd.concat([train, test]).a.to_numpy() + noise[::-1] > 0).astype(int)
    users = [f"u{row // 10}" for row in range(900)]
    train, test, sample = make_tables(
        900, 300, b=noise + 2 * (np.arange(900) >= 600), leak=3 * labels + 0.1 * noise, user=users
    )
    train.iloc[1:6, 1:] = train.iloc[[0] * 5, 1:].to_numpy()
    write_tables(ws.folder, train.assign(y=labels[:600]), test, sample)
    ws.inspect()
    printed = read_output(capsys)
    for warning in (r"drop=\[leak\]", "6 training rows have a duplicate", r"drift\) in .*'b'", "cv.group=user"):
        assert re.search(warning, printed), printed


def test_the_commands_that_notes_and_the_report_suggest_work(ws, capsys):
    train, test, sample = make_tables(300, 180, b=np.random.default_rng(1).normal(size=300).round(4))
    train, test = (frame.assign(**{"a leak": 2.0 * (frame.a + frame.b > 0)}) for frame in (train, test))
    write_tables(ws.folder, train.assign(y=np.where(train["a leak"], ">50K", "<=50K")), test, sample.assign(y=0.5))
    settings = {"model": "linear", "metric": "auc", "cv__folds": 2, "levels": []}
    ws.run(**settings)
    printed = read_output(capsys)
    ws.run(*extract_overrides(printed, "classes"), *extract_overrides(printed, "drop"), **settings)
    assert "alone predicts" not in read_output(capsys)
    ws.train(model="lightgbm", bag__count=1, model__params__n_estimators=10, name="short")
    page = unescape(ws.report().read_text(encoding="utf-8"))
    commands = [shlex.split(text) for text in re.findall(r"<code>stackyard (.*?)</code>", page) if "YOURS" not in text]
    assert len(commands) >= 3
    for stage, *words in commands:
        before = ws.configs()
        ws.stage(stage, *(word.replace("trials=50", "trials=2") for word in words))
        assert not ws.configs().equals(before), words
