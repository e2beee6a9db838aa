"""Downloads as platforms publish them: their files, their samples, and the columns that are derived."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from loading_helpers import assert_schema_reproduces, fill_with_column, load_data, make_tables, write_tables

from stackyard.dataset.forms import build_form_for_rows
from stackyard.dataset.new_rows import read_new_file, read_new_rows
from stackyard.inference.files import get_table_name
from stackyard.metrics.catalog import find_metric
from stackyard.validation.scoring import Scorer


@pytest.fixture(scope="module")
def clean_key(tmp_path_factory):
    write_tables(directory := tmp_path_factory.mktemp("clean"), *make_tables())
    return load_data(directory).key


@pytest.mark.parametrize(
    "names",
    [("Data_Train", "test_a1B2", "SampleSubmission"), ("train_a1/train", "test_b2/test", "sample_submission_c3")],
)
def test_files_are_found_by_their_names(tmp_path, clean_key, names):
    for frame, name in zip(make_tables(), names, strict=True):
        (tmp_path / "input" / name).parent.mkdir(exist_ok=True, parents=True)
        frame.to_csv(tmp_path / "input" / f"{name}.csv", index=False)
    assert load_data(tmp_path).key == clean_key


def test_an_archive_with_zips_inside_and_labels_in_a_separate_file(tmp_path, clean_key):
    train, test, sample = make_tables()
    (inner := tmp_path / "download/data").mkdir(parents=True)
    train.drop(columns="y").to_csv(inner / "train_values.csv.zip", index=False)
    train[["id", "y"]][::-1].to_csv(inner / "train_labels.csv", index=False)
    test.to_csv(inner / "test_values.csv", index=False)
    sample.to_csv(inner.parent / "submission_format.csv", index=False)
    shutil.make_archive(inner, "zip", inner)
    shutil.rmtree(inner)
    shutil.make_archive(tmp_path / "input/competition", "zip", inner.parent)
    data = load_data(tmp_path)
    assert data.key == clean_key
    assert [path.name for path in (tmp_path / "input").iterdir()] == ["competition.zip"]
    assert_schema_reproduces(tmp_path, data)


def test_the_main_train_file_has_the_target_and_a_zipped_side_table_is_joined(tmp_path, clean_key):
    train, test, _ = make_tables()
    directory = write_tables(tmp_path, None, trainperf=train, testperf=test)
    for role, frame in (("train", train), ("test", test)):
        frame[["id"]].assign(age=frame.id % 7 + 0.5, town=frame.colour + "ton").to_parquet(
            tmp_path / f"{role}ages.parquet"
        )
        shutil.make_archive(directory / f"{role}ages", "zip", tmp_path, f"{role}ages.parquet")
    data = load_data(tmp_path)
    assert (data.key, data.test["ages.age"].tolist()) == (clean_key, (test.id % 7 + 0.5).tolist())
    assert_schema_reproduces(tmp_path, data)


def test_only_the_word_train_or_test_is_removed_from_a_table_name():
    stems = ["trainers", "contest", "loans_train", "VisitsTest", "trainloans", "testloans"]
    assert [get_table_name(stem, stems) for stem in stems] == [
        "trainers",
        "contest",
        "loans",
        "Visits",
        "loans",
        "loans",
    ]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_sample_may_be_only_a_header(tmp_path, suffix):
    train, test, _ = make_tables()
    sample = pd.DataFrame(columns=["ID", "Answer"])
    save = sample.to_csv if suffix == "csv" else sample.to_excel
    save(write_tables(tmp_path, train, test) / f"sample_submission.{suffix}", index=False)
    assert fill_with_column(load_data(tmp_path)).to_dict("list") == {"ID": test.id.tolist(), "Answer": test.a.tolist()}


SAMPLE_IDS = {  # the sample's id columns, and whether train and test have the column id
    "two columns": (lambda rows: rows[["p", "q"]], True),
    "joined": (lambda rows: pd.DataFrame({"key": rows.p + " x " + rows.q}), True),
    "joined, named as a unique part": (lambda rows: pd.DataFrame({"id": rows.id.astype(str) + " x " + rows.q}), True),
    "joined, named as a repeated part": (lambda rows: pd.DataFrame({"p": rows.p + " x " + rows.q}), False),
    "another spelling": (lambda rows: pd.DataFrame({"id": "row_" + rows.id.astype(str)}), True),
    "an id and a copied column": (lambda rows: rows[["id", "q"]], True),
    "row numbers from 1": (lambda rows: pd.DataFrame({"id": rows.index + 1}), False),
    "padded row numbers": (lambda rows: pd.DataFrame({"key": [f"T{row + 1:03}.png" for row in rows.index]}), False),
}


@pytest.mark.parametrize("form", SAMPLE_IDS)
def test_a_shuffled_sample_is_matched_and_new_rows_get_the_same_ids(tmp_path, form):
    make_ids, has_id = SAMPLE_IDS[form]
    numbers = np.random.default_rng(0).permutation(60)
    train, test, _ = make_tables(
        p=[f"I{number // 8}" for number in numbers], q=[f"S{number % 8}" for number in numbers]
    )
    expected = make_ids(test).assign(y=test.a)
    sample = expected.sample(frac=1, random_state=1)
    directory = write_tables(
        tmp_path, *(frame if has_id else frame.drop(columns="id") for frame in (train, test)), sample.assign(y=0)
    )
    data = load_data(tmp_path)
    assert fill_with_column(data).to_dict("list") == sample.to_dict("list")
    table = read_new_file(directory / "test.csv", data.schema)
    table = table.filter_rows(np.arange(table.row_count) < 3)
    new_form = build_form_for_rows(data.form, table, data.schema.submission)
    answers = fill_with_column(data, form=new_form, rows=read_new_rows(table, data, [], []))
    assert answers.to_dict("list") == expected[:3].to_dict("list")
    assert_schema_reproduces(tmp_path, data)


def test_repeated_ids_and_a_sample_that_is_only_an_example(tmp_path):
    train, test, sample = make_tables(id=[*range(45), 44, *range(46, 60)])
    write_tables(tmp_path, train, test, sample[:2].assign(id=[0, 1]))
    assert fill_with_column(load_data(tmp_path)).to_dict("list") == {"id": test.id.tolist(), "y": test.a.tolist()}


def test_a_sample_that_also_lists_training_rows_gets_their_targets(tmp_path):
    train, test, _ = make_tables()
    expected = pd.concat([train, test.assign(y=test.a)])[["id", "y"]].sample(frac=1, random_state=0)
    write_tables(tmp_path, train, test, expected.assign(y=0))
    data = load_data(tmp_path)
    assert fill_with_column(data).to_dict("list") == expected.to_dict("list")
    assert_schema_reproduces(tmp_path, data)


def test_a_sample_with_a_row_per_group_gets_the_mean_of_each_group(tmp_path):
    train, test, _ = make_tables(visit=[f"v{row // 4}" for row in range(60)])
    expected = test.groupby("visit", as_index=False).agg(y=("a", "mean"))
    directory = write_tables(tmp_path, train, test, expected[::-1].assign(y=0))
    data = load_data(tmp_path)
    pd.testing.assert_frame_equal(fill_with_column(data), expected[::-1].reset_index(drop=True))
    form = build_form_for_rows(data.form, read_new_file(directory / "test.csv", data.schema), data.schema.submission)
    pd.testing.assert_frame_equal(fill_with_column(data, form=form), expected)


def test_test_rows_may_exist_only_as_the_samples_joined_ids(tmp_path):
    cells = [(f"s_{shop}", f"2024-01-{day:02}", day + ord(shop)) for shop in "abc" for day in range(1, 29)]
    rows = pd.DataFrame(cells, columns=["shop", "day", "y"])
    future = rows[rows.day > "2024-01-24"].sample(frac=1, random_state=0)
    write_tables(tmp_path, rows.drop(future.index), None, pd.DataFrame({"id": future.shop + "_" + future.day, "y": 0}))
    data = load_data(tmp_path)
    assert (data.test.shop.tolist(), data.test.day.astype(str).tolist()) == (future.shop.tolist(), future.day.tolist())
    assert data.form.order.tolist() == list(range(12))


@pytest.mark.parametrize(
    "periods", [[f"d_{day}" for day in range(1, 41)], pd.date_range("2024-01-01", periods=40).astype(str)]
)
def test_a_table_with_a_column_per_period_is_a_forecast(ws, periods):
    levels = np.arange(1, 7) * 10
    series = pd.DataFrame({"id": [f"item{name}" for name in "ABCDEF"], "store": ["north", "south"] * 3})
    sample = series[["id"]][::-1].assign(**{f"F{step}": 0 for step in range(1, 5)})
    write_tables(ws.folder, series.assign(**{name: levels + day for day, name in enumerate(periods)}), None, sample)
    ws.train(model="last_value", metric="rmse")
    expected = sample.assign(**dict.fromkeys(list(sample)[1:], levels[::-1] + 39.0))
    assert pd.read_csv(ws.submit()).to_dict("list") == expected.to_dict("list")
    time = load_data(ws.folder).time
    assert (time.horizon, time.gap, time.series) == (4, 0, ("id",))


def test_with_no_test_file_it_trains_reports_and_predicts_later(ws, capsys):
    train, test, _ = make_tables()
    write_tables(ws.folder, None, houses=train)
    ws.run(model="linear", metric="rmse", cv__folds=2, levels=[])
    assert "predict file=FILE" in capsys.readouterr().out
    assert not (ws.folder / "output/submission.csv").exists()
    assert ws.predict(test).y.corr(test.a) > 0.9
    assert ws.report().exists()


def test_no_sample_no_ids_and_rows_without_a_target(tmp_path):
    train, test, _ = make_tables()
    train = train.assign(z=(train.y / 3).where(train.id > 4))
    write_tables(tmp_path, train.drop(columns="id"), test.drop(columns="id"))
    data = load_data(tmp_path)
    assert (data.form.header, data.form.ids.tolist(), data.train_ids[0]) == (["id", "y", "z"], list(range(20)), 5)
    assert "5 rows have no target" in "\n".join(data.notes)


@pytest.mark.parametrize(("spell", "expected"), [("c{}".format, "customer"), (int, "customer"), (np.sqrt, "id")])
def test_with_no_sample_a_first_column_of_codes_is_the_id(tmp_path, spell, expected):
    train, test, _ = make_tables(id=list(map(spell, range(60))))
    write_tables(tmp_path, *(frame.rename(columns={"id": "customer"}) for frame in (train, test)))
    assert load_data(tmp_path).form.header == [expected, "y"]


def test_labels_ids_and_names_are_unchanged(ws):
    train, test, sample = make_tables(120, id=[f"{row:04}" for row in range(120)])
    train["y"], expected = (np.where(frame.a > 0, "None", "NA") for frame in (train, test))
    tables = (frame.rename(columns={"a": 'a [x] "<1>", {é}: ${oops}'}) for frame in (train, test))
    write_tables(ws.folder, *tables, sample.assign(y="NA")[::-1].rename(columns=str.upper))
    ws.train(model="lightgbm", metric="accuracy", bag__count=1, cv__folds=2, model__params__n_estimators=60, name="m")
    written = pd.read_csv(ws.submit(), dtype=str, keep_default_na=False)
    assert (list(written), written.ID.tolist()) == (["ID", "Y"], test.id[::-1].tolist())
    assert (written.Y.to_numpy() == expected[::-1]).mean() > 0.75
    assert ws.oof("m").index[7] == "0007"


SPELLINGS = {  # the metric, the target of each row, the sample's answers, and the expected first row
    "classes 1 to 12": (
        "logloss",
        lambda row: row % 12 + 1,
        {f"Class_{name}": 0 for name in sorted(map(str, range(1, 13)))},
        [1.0] + [0.0] * 11,
    ),
    "probabilities": ("auc", lambda row: row % 2 == 0, {"y": "FALSE"}, [1.0]),
    "labels": ("accuracy", lambda row: row % 2 == 0, {"y": "FALSE"}, ["TRUE"]),
    "0 and 1 for no and yes": ("accuracy", lambda row: ["Yes", "No"][row % 2], {"y": 0}, ["1"]),
    "percent": ("rmse", lambda row: f"{50 + row}.5%", {"y": "1.0%"}, ["50.5%"]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_submission_spells_values_as_the_sample_does(tmp_path, spelling):
    metric, get_target, answers, expected = SPELLINGS[spelling]
    train, test, sample = make_tables()
    write_tables(tmp_path, train.assign(y=train.id.map(get_target)), test, sample[["id"]].assign(**answers))
    data = load_data(tmp_path, metric=metric)
    decider = Scorer(data, find_metric(metric)).decider
    written = data.form.fill_submission(decider, data.task.encode_targets(data.y[:20]), decider.get_default_decision())
    assert written.iloc[0, 1:].tolist() == expected


def test_top_labels_are_written_in_one_cell(tmp_path):
    train, test, sample = make_tables()
    write_tables(tmp_path, train.assign(y=train.colour), test, sample.assign(y="red blue"))
    data = load_data(tmp_path, metric="map2")
    decider = Scorer(data, find_metric("map2")).decider
    written = data.form.fill_submission(decider, np.tile([0.1, 0.3, 0.6], (20, 1)), decider.get_default_decision())
    assert set(written.y) == {"red green"}


DAY = pd.Timestamp("2022-01-01")
CELLS = {  # how the number n is spelled, the column that it gives, and that column's value
    "odd words": (lambda n: "unknown" if n % 9 == 0 else n, "number", lambda n: np.nan if n % 9 == 0 else n),
    "bounds": (lambda n: f"<{n}" if n % 9 == 0 else n, "number", lambda n: n),
    "ranges": (lambda n: f"{n} - {n + 20}" if n % 5 == 0 else n, "number", lambda n: n + 10 * (n % 5 == 0)),
    "mixed units": (lambda n: f"{n}kg" if n % 2 else f"{n * 1000:,} g", "number", lambda n: n * 1000),
    "negative": (lambda n: f"{n - 100} °C", "number", lambda n: n - 100),
    "hours and minutes": (lambda n: f"{n // 60}h {n % 60}m" if n % 60 else f"{n // 60}h", "number", lambda n: n / 60),
    "years and months": (lambda n: f"{n // 12}y {n % 12}m" if n > 11 else f"{n}m", "number", lambda n: n * 730.5),
    "a prefix": (lambda n: f"location {n}", "number", lambda n: n),
    "durations": (lambda n: str(pd.Timedelta(minutes=17 * n)), "hours", lambda n: 17 * n / 60),
    "times of day": (lambda n: f"{DAY + pd.Timedelta(minutes=6 * n):%I:%M %p}", "hours", lambda n: n / 10),
    "zones": (lambda n: f"2022-03-01T{n % 24:02}:00{['+09', '-05'][n % 2]}:00", "local_hour", lambda n: n % 24),
    "named zones": (lambda n: f"2022-03-01 {n % 24:02}:30:00 PDT", "local_hour", lambda n: n % 24 + 0.5),
    "records": (lambda n: json.dumps({"box": {"w": n}, "tag": "a"}), "box w", lambda n: n),
    "lists": (lambda n: str(["milk", "rye bread"][: 1 + n % 2] + [f"i{n}"]), "items has rye_bread", lambda n: n % 2),
    "yyyymmdd": (lambda n: f"{DAY + pd.Timedelta(days=n):%Y%m%d}", "date", lambda n: DAY + pd.Timedelta(days=n)),
    "epoch": (lambda n: 1640995200 + 3600 * n, "date", lambda n: DAY + pd.Timedelta(hours=n)),
}
NUMBERS = pd.Series(np.random.default_rng(0).permutation(200) + 1)


@pytest.fixture(scope="module")
def derived_directory(tmp_path_factory):
    columns = {name: NUMBERS.map(spell) for name, (spell, _, _) in CELLS.items()}
    write_tables(directory := tmp_path_factory.mktemp("derived"), *make_tables(200, **columns))
    return directory


@pytest.mark.parametrize("source", CELLS)
def test_a_derived_column_has_the_value_that_its_source_spells(derived_directory, source):
    data, (_, suffix, get_value) = load_data(derived_directory), CELLS[source]
    name = f"{source}:{suffix}"
    actual = pd.concat([data.train[name], data.test[name]], ignore_index=True)
    pd.testing.assert_series_equal(actual, NUMBERS.map(get_value).astype(actual.dtype), check_names=False)
    assert data.columns[name].origin == f"from {source}"


def test_derived_columns_are_reproduced_from_the_schema_and_for_new_rows(derived_directory):
    data = load_data(derived_directory)
    assert_schema_reproduces(derived_directory, data)
    table = read_new_file(derived_directory / "input/test.csv", data.schema)
    pd.testing.assert_frame_equal(read_new_rows(table, data, [], []), data.test)


def test_nested_parquet_types_coordinates_and_dropping_a_source(ws):
    train, test, _ = make_tables(
        100,
        from_lat=np.arange(100) / 100,
        from_lon=30.0,
        to_lat=0.0,
        to_lon=30.0,
        box=[{"w": row % 9} for row in range(100)],
    )
    train.assign(y=train.id % 9).to_parquet(ws.folder / "input/train.parquet")
    test.to_parquet(ws.folder / "input/test.parquet")
    np.testing.assert_allclose(load_data(ws.folder).train["from_lat:km to to_lat"], train.id * 1.11195, rtol=1e-4)
    assert ws.train(model="linear", metric="rmse", cv="plain", cv__folds=2, name="with").score[0] < 0.5
    np.testing.assert_allclose(ws.predict(test).y, ws.test("with").y, atol=1e-5)
    assert ws.train(model="linear", drop=["box"], name="without").set_index("name").score["without"] > 2


def test_two_spellings_of_a_column_are_reconciled(tmp_path):
    spellings = [
        (["No", "Yes"], [0, 1]),
        ([False, True], ["n", "y"]),
        (["Female", "Male"], ["F", "M"]),
        (["5%", "80%"], [5, 80]),
        (["low fat", "full fat"], ["Low_Fat", "Full_Fat"]),
    ]
    columns = {f"x{index}": in_train * 20 + in_test * 10 for index, (in_train, in_test) in enumerate(spellings)}
    write_tables(tmp_path, *make_tables(**columns))
    data = load_data(tmp_path)
    assert data.test[list(columns)].to_dict("list") == data.train[list(columns)][:20].to_dict("list")
