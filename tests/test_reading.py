"""Files as people save them give the same data as clean ones, or a message that names the cause."""

import datetime
import gzip
import json
import struct
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from loading_helpers import assert_schema_reproduces, fill_with_column, load_data, make_tables, write_tables

from stackyard import UserError
from stackyard.io import archives
from stackyard.io.dialect import has_header
from stackyard.io.formats import read_table
from stackyard.io.nested import flatten_value


def write_clean_files(directory):
    random = np.random.default_rng(0)
    train, test, sample = make_tables(
        when=pd.date_range("2021-01-01 08:30", periods=60, freq="5D")[random.permutation(60)],
        colour=lambda rows: rows.colour.where(rows.id % 7 > 0),
        gappy=np.where(random.random(60) < 0.2, np.nan, random.integers(0, 9, 60)),
        price=(1000 + 250.5 * random.permutation(60)).round(2),
    )
    directory = write_tables(directory, train.assign(y=(train.a > 0).astype(int)), test, sample)
    return [directory / f"{name}.csv" for name in ("train", "test", "sample_submission")]


@pytest.fixture(scope="module")
def clean_data(tmp_path_factory):
    write_clean_files(directory := tmp_path_factory.mktemp("clean"))
    return load_data(directory, metric="auc")


def edit_text(change):
    return lambda path: path.write_bytes(change(path.read_text()).encode())


def edit_frame(change=lambda frame: frame, **options):
    return lambda path: change(pd.read_csv(path)).to_csv(path, **{"index": False} | options)


def edit_column(name, spell):
    return edit_frame(lambda frame: frame.assign(**{name: frame[name].map(spell)}) if name in frame else frame)


def edit_first_cell(name, value):
    return edit_frame(lambda frame: frame.assign(**{name: [value, *frame[name][1:]]}))


def format_dates(date_format):
    return edit_column("when", lambda text: pd.Timestamp(text).strftime(date_format))


def replace_file(save):
    def change(path):
        save(path)
        path.unlink()

    return change


def write_zip(path):
    with zipfile.ZipFile(f"{path}.zip", "w") as archive:
        archive.write(path, path.name)


def write_titled_sheet(path):
    with pd.ExcelWriter(path.with_suffix(".xlsx")) as workbook:
        pd.DataFrame({"About": ["An export"]}).to_excel(workbook, sheet_name="notes", index=False)
        workbook.sheets["notes"]["Z200"] = "This makes the sheet of notes the largest."
        pd.read_csv(path).to_excel(workbook, sheet_name="rows", index=False, startrow=2, startcol=1)
        workbook.sheets["rows"]["A1"] = "A title"
        workbook.sheets["rows"].merge_cells("A1:H1")


def write_two_sheets(path):
    frame = pd.read_csv(path)
    with pd.ExcelWriter(path.with_suffix(".xlsx")) as workbook:
        frame[:7].to_excel(workbook, sheet_name="first", index=False)
        frame[7:].iloc[:, ::-1].to_excel(workbook, sheet_name="second", index=False)


def write_string_views(path):
    table = pa.Table.from_pandas(pd.read_csv(path, dtype=str))
    columns = [pa.array(column.to_pylist(), pa.string_view()) for column in table.columns]
    pyarrow.feather.write_feather(pa.table(columns, table.column_names), path.with_suffix(".feather"))


def write_range_index(path):
    frame = pd.read_csv(path)
    frame.index = pd.RangeIndex(frame.id.min(), frame.id.max() + 1, name="id")
    frame.drop(columns="id").to_parquet(path.with_suffix(".parquet"))


def move_below(path):
    (path.parent / "below").mkdir(exist_ok=True)
    path.rename(path.parent / "below" / path.name.upper())


def write_json(suffix, **options):
    return replace_file(lambda path: pd.read_csv(path).to_json(path.with_suffix(suffix), **options))


def make_separators(text):
    return "," * text.split("\n")[0].count(",")


def spell_some_as_serials(text):
    days = (pd.Timestamp(text) - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    return text if int(days) % 3 else f"{days:.8f}"


VARIANTS = {
    "semicolons and decimal commas": edit_frame(sep=";", decimal=","),
    "quoted decimal commas": edit_frame(decimal=","),
    "pipes": edit_frame(sep="|"),
    "all quoted": edit_frame(quoting=1),
    "byte-order mark": edit_text(lambda text: "\ufeff" + text),
    "windows line ends": edit_text(lambda text: text.replace("\n", "\r\n")),
    "blank rows": edit_text(lambda text: "\n\n" + text.replace("\n", "\n\n   \n", 3) + make_separators(text) + "\n"),
    "spaces": edit_text(lambda text: text.replace(",", " , ")),
    "title": edit_text(lambda text: "Export of the table\n\n" + text),
    "padded title": edit_text(lambda text: f"Export{make_separators(text)}\n{text}"),
    "trailing separators": edit_text(lambda text: text.replace("\n", ",,\n")),
    "repeated header": edit_text(lambda text: text + text.split("\n")[0]),
    "an index column": edit_frame(index=True),
    "? for missing": edit_frame(na_rep="?"),
    "NA for missing": edit_frame(na_rep="NA"),
    "thousands": edit_column("price", "{:,.2f}".format),
    "full-width digits": edit_column("price", lambda price: str(price).replace("1", "１")),
    "currency": edit_column("price", "${:,.2f}".format),
    "day first": format_dates("%d/%m/%Y %H:%M"),
    "month first": format_dates("%m/%d/%Y %I:%M %p"),
    "month names": format_dates("%d %b %Y %H:%M"),
    "ISO with a zone": format_dates("%Y-%m-%dT%H:%M:%SZ"),
    "some serial dates": edit_column("when", spell_some_as_serials),
    "column order": edit_frame(lambda frame: frame.iloc[:, ::-1]),
    "tsv": replace_file(lambda path: pd.read_csv(path).to_csv(path.with_suffix(".tsv"), sep="\t", index=False)),
    "parquet": replace_file(lambda path: pd.read_csv(path).to_parquet(path.with_suffix(".parquet"))),
    "parquet with a range index": replace_file(write_range_index),
    "feather": replace_file(lambda path: pd.read_csv(path).to_feather(path.with_suffix(".feather"))),
    "feather with string views": replace_file(write_string_views),
    "excel with a title and notes": replace_file(write_titled_sheet),
    "excel on two sheets": replace_file(write_two_sheets),
    "json records": write_json(".json", orient="records"),
    "json by column": write_json(".json"),
    "json lines": write_json(".jsonl", orient="records", lines=True),
    "json lines named json": write_json(".json.gz", orient="records", lines=True),
    "gzip": replace_file(lambda path: path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))),
    "zip": replace_file(write_zip),
    "capitals, one directory down": move_below,
}


def test_kinds_are_inferred(clean_data):
    kinds = {name: column.kind for name, column in clean_data.columns.items()}
    assert kinds == {
        "id": "id",
        "a": "number",
        "colour": "category",
        "gappy": "number",
        "price": "number",
        "when": "date",
    }


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_same_data(tmp_path, clean_data, variant):
    for path in write_clean_files(tmp_path):
        VARIANTS[variant](path)
    data = load_data(tmp_path, metric="auc")
    pd.testing.assert_frame_equal(data.train, clean_data.train)
    assert data.key == clean_data.key


def test_test_is_read_to_match_train(tmp_path, clean_data):
    def change(frame):
        return frame.assign(colour=frame.colour.str.upper(), y=None).rename(columns=str.upper)

    edit_frame(change, sep=";", decimal=",")(write_clean_files(tmp_path)[1])
    assert load_data(tmp_path, metric="auc").key == clean_data.key


def test_everything_that_is_not_read_is_named_or_counted(tmp_path):
    train, test, _ = write_clean_files(tmp_path)
    edit_first_cell("a", "unknown")(train)
    edit_text(lambda text: f"A title\n{text}{text.splitlines()[0]}\n{make_separators(text)}\n")(train)
    edit_frame(lambda frame: frame.assign(surplus=1))(test)
    replace_file(write_titled_sheet)(test)
    (tmp_path / "input/images").mkdir()
    with zipfile.ZipFile(tmp_path / "input/download.zip", "w") as archive:
        archive.write(train, train.name)
        archive.writestr("readme.pdf", "")
    data = load_data(tmp_path, metric="auc")
    assert data.train.a.isna().tolist() == [True] + [False] * 39
    expected = ["'unknown'", "1 of 40 cells", "train.csv: 1 line", "2 rows are empty", "'surplus'", "table notes"]
    expected += ["'images/'", "download.zip/readme.pdf", "download.zip/train.csv"]
    assert [text for text in expected if text not in "\n".join(data.notes)] == []


REFUSALS = {  # the index of the file, its change, and the expected message
    "no data": (0, lambda path: path.unlink(), "no train file"),
    "empty": (0, edit_text(lambda text: text.split("\n")[0]), "no rows"),
    "two targets": (0, edit_frame(lambda frame: frame.rename(columns={"y": "p"}).assign(q=1)), r"target=\[p,q\]"),
    "an id that only the sample has": (1, edit_first_cell("id", 41), "'40' are only in the sample"),
    "a total": (0, edit_first_cell("id", None), "no id"),
    "other ids": (2, edit_first_cell("id", 999), "999"),
    "short sample": (2, edit_frame(lambda frame: frame[1:]), "19 and 20 rows"),
    "constant": (0, edit_frame(lambda frame: frame.assign(y=1)), "same value in every row"),
    "numbers for classes": (0, edit_frame(lambda frame: frame.assign(y=frame.a)), "rmse"),
    "renamed": (1, edit_frame(lambda frame: frame.rename(columns={"price": "price_usd"})), r"price_usd(.|\n)*=\[price"),
    "ragged": (0, edit_text(lambda text: text + "1,2\n"), "this row has 2 cells"),
    "same name": (0, edit_text(lambda text: text.replace("a,colour", "a,a", 1)), "two columns named 'a'"),
    "words in test": (1, edit_column("a", lambda _: "high"), "should hold a number"),
    "too wide": (0, edit_text(lambda _: (",".join(f"c{i}" for i in range(20_001)) + "\n") * 2), "limit is 20,000"),
    "deep cells": (0, edit_column("colour", lambda value: '{"a":[' * 600 + f'"{value}"' + "]}" * 600), "32 levels"),
    "deep file": (0, replace_file(lambda path: path.with_suffix(".json").write_text("[" * 10**6)), "32 levels"),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, fault):
    index, change, message = REFUSALS[fault]
    path = write_clean_files(tmp_path)[index]
    change(path)
    with pytest.raises(UserError, match=message) as refusal:
        load_data(tmp_path, metric="auc")
    assert path.stem in str(refusal.value).replace(str(tmp_path), "")


def test_an_ambiguous_decimal_mark_must_be_stated(tmp_path):
    write_tables(tmp_path, *make_tables(size=[f"{1 + row % 9},{100 + row}" for row in range(60)], a=range(60)))
    (tmp_path / "input/train.csv").write_text(
        pd.read_csv(tmp_path / "input/train.csv").round().to_csv(index=False).replace(".0", "")
    )
    with pytest.raises(UserError, match="read.decimal"):
        load_data(tmp_path)
    assert load_data(tmp_path, read={"decimal": "comma"}).train["size"][0] == 1.1
    assert load_data(tmp_path, read={"decimal": "point"}).train["size"][0] == 1100


@pytest.mark.parametrize("seed", range(8))
def test_stray_quotes_never_merge_lines(tmp_path, seed):
    random, separator = np.random.default_rng(seed), "\t,"[seed % 2]
    texts = [f"word {row}" for row in range(30)]
    for row in random.choice(30, 1 + seed // 2, replace=False):
        texts[row] = f'"{texts[row]}' if random.random() < 0.6 else f'{texts[row]}"'
    lines = [[str(row), text, "1"][: 2 + seed % 3 % 2] for row, text in enumerate(texts)]
    path = tmp_path / "rows.txt"
    path.write_text("\n".join(map(separator.join, [["id", "text", "y"][: len(lines[0])], *lines])) + "\n")
    assert read_table(path).get_text("text").tolist() == texts


def test_a_stray_quote_among_quoted_cells_is_refused_with_its_line(tmp_path):
    texts = ["two\nlines, and a comma", *(f"word {row}" for row in range(59))]
    train = write_tables(tmp_path, *make_tables(text=texts)) / "train.csv"
    assert load_data(tmp_path).train.text[0] == texts[0]
    edit_text(lambda text: text.replace("word 3,", '"word 3,').replace("word 9,", 'word 9",'))(train)
    with pytest.raises(UserError, match=r"line 7: a double quote(.|\n)*quoting: true"):
        load_data(tmp_path)
    assert len(load_data(tmp_path, "tables: {train: {quoting: true}}").train) == 34


def test_merged_cells_fill_their_rows_and_serial_numbers_are_dates(tmp_path):
    directory = write_tables(tmp_path, None)
    workbook = openpyxl.Workbook()
    workbook.active.append(["shop", "day", "y"])
    for row in range(60):
        day = datetime.date(2024, 1, 1) + datetime.timedelta(row)
        workbook.active.append([None if row % 3 else f"s{row // 3}", 45292 + row if row else day, row / 7])
    for row in range(2, 62, 3):
        workbook.active.merge_cells(f"A{row}:A{row + 2}")
    workbook.save(directory / "train.xlsx")
    data = load_data(tmp_path)
    assert data.train.shop.tolist() == [f"s{row // 3}" for row in range(60)]
    assert data.train.day.tolist() == pd.date_range("2024-01-01", periods=60).tolist()


def test_train_test_and_the_sample_may_be_sheets_of_one_workbook(tmp_path):
    train, test, sample = make_tables()
    with pd.ExcelWriter(write_tables(tmp_path, None) / "data.xlsx") as workbook:
        for name, frame in (("Train", train), ("Test set", test.assign(y=None)), ("Submission", sample[::-1])):
            frame.to_excel(workbook, sheet_name=name, index=False)
    data = load_data(tmp_path)
    assert data.y[:, 0].tolist() == train.y.tolist()
    assert fill_with_column(data).y.tolist() == test.a[::-1].tolist()
    assert_schema_reproduces(tmp_path, data)


@pytest.mark.parametrize("decomposed", ["train", "test"])
def test_decomposed_accents_match_composed_ones(tmp_path, decomposed):
    tables = make_tables(año=["café", "thé"] * 30)
    path = write_tables(tmp_path, *tables) / f"{decomposed}.csv"
    path.write_bytes(unicodedata.normalize("NFD", path.read_bytes().decode()).encode())
    data = load_data(tmp_path)
    name = data.layout.features[1]
    assert data.train[name][:2].tolist() == data.test[name][:2].tolist() == ["café", "thé"]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("id,a", "{0},{0}.5", True),
        ("0,1,2", "{0},{0}.5,7", True),
        ("id,0", "x{0},1", True),
        ("Country,2020,2021", "{1},{0},7", True),
        ("Country,1990,2000", "{1},{0},7", True),
        ("shop,2020-01-01,2020-01-02", "s{0},{0},7", True),
        ("text,label", "{1},yes", True),
        ("0,0", "{0},0", False),
        ("test_0.jpg,cat", "test_{0}.jpg,cat", False),
        ("7,Ann Lee,3.5,red,0", "{0},{1},{0}.5,red,1", False),
    ],
)
def test_a_first_row_is_a_header_unless_it_resembles_the_rows_below(header, row, expected):
    lines = [header, *(row.format(number, chr(65 + number) * 4) for number in range(1, 20))]
    assert has_header([line.split(",") for line in lines]) is expected


@pytest.mark.parametrize("target_index", [0, 1, 3])
@pytest.mark.parametrize("test_has_header", [True, False])
def test_train_may_have_no_header(tmp_path, target_index, test_has_header):
    train, test, sample = make_tables()
    directory = write_tables(tmp_path, None, None, sample)
    train.insert(target_index, "y", train.pop("y"))
    train.to_csv(directory / "train.csv", index=False, header=False)
    test.to_csv(directory / "test.csv", index=False, header=test_has_header)
    data = load_data(tmp_path)
    assert data.y[:, 0].tolist() == train.y.tolist()
    assert fill_with_column(data, data.layout.features[0]).to_numpy().tolist() == test[["id", "a"]].to_numpy().tolist()


@pytest.mark.parametrize("first_id", [-40, 100])
def test_a_sample_without_a_header_gives_a_submission_without_one(tmp_path, first_id):
    train, test, sample = make_tables(id=np.arange(60) + first_id)
    directory = write_tables(tmp_path, train, test)
    sample.assign(y=1).to_csv(directory / "sample_submit.csv", index=False, header=False)  # Its first line may be 0,1.
    data = load_data(tmp_path)
    assert data.form.serialize(fill_with_column(data)).decode().split() == [
        f"{row.id},{row.a}" for row in test.itertuples()
    ]
    assert_schema_reproduces(tmp_path, data)


def test_long_integers_keep_every_digit(tmp_path):
    keys = [str(7 * 10**18 + row % 6) for row in range(60)]
    write_tables(tmp_path, *make_tables(account=keys))
    assert load_data(tmp_path).train.account.tolist() == keys[:40]


def test_a_word_for_an_unknown_date_is_missing_in_both_files(tmp_path):
    days = [f"2024-01-{row % 28 + 1:02}" if row % 3 else "Unknown" for row in range(60)]
    write_tables(tmp_path, *make_tables(day=days))
    data = load_data(tmp_path)
    assert [*data.train.day.isna(), *data.test.day.isna()] == [day == "Unknown" for day in days]


def test_an_archive_member_past_the_size_limit_is_not_extracted(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "UNCHECKED_BYTES", 10**5)
    directory = write_tables(tmp_path, *make_tables())
    with zipfile.ZipFile(directory / "more.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.csv", "id,x\n" + "0,0\n" * 10**5)
        archive.writestr("video.bin", bytes(10**6))
    assert "more than 100 times its compressed size" in "\n".join(load_data(tmp_path).notes)
    assert not list((tmp_path / "output").rglob("zeros.csv")) + list((tmp_path / "output").rglob("video.bin"))


def test_deflate64_is_refused_by_name(tmp_path):
    train = write_tables(tmp_path, *make_tables()) / "train.csv"
    replace_file(write_zip)(train)
    content = bytearray((path := train.with_suffix(".csv.zip")).read_bytes())
    for offset in (8, content.index(b"PK\x01\x02") + 10):  # the compression method, in both headers
        struct.pack_into("<H", content, offset, 9)
    path.write_bytes(content)
    with pytest.raises(UserError, match="Deflate64.*Unzip it"):
        load_data(tmp_path)


def test_nested_lists_give_a_bounded_number_of_fields():
    assert len(flatten_value(json.loads('{"a":[' * 16 + "1" + "]}" * 16))) < 200
