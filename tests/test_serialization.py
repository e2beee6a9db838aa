"""Stored objects load on other versions of Python and of the libraries, or are refused with a message."""

import io
import linecache
import marshal
import pickle
import pickletools
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from stackyard import UserError
from stackyard.migrations.format_1_bytecode import detect_bytecode_version, detect_python_version
from stackyard.store import bytecode
from stackyard.store.pickles import VersionedPickler
from stackyard.store.portable import PortablePickler

CELL = """
import functools
import math

OFFSET = 100

def make_scaler(factor):
    def scale(value, extra=lambda: 1):
        return factor * value + extra() + OFFSET
    return scale

def factorial(value):
    return value * factorial(value - 1) if value else 1

class Base:
    def __call__(self, value):
        return math.floor(sum(item / 2 for item in range(value)))

class Child(Base):
    def __call__(self, value):
        return super().__call__(value) + 1

functions = [make_scaler(2), factorial, Child(), lambda value: value + 1, lambda value: value - 1]
"""


def run_cell(monkeypatch, source, stored_source):
    """Execute `source` as IPython does, which leaves the cell's text in `linecache`."""
    monkeypatch.setitem(linecache.cache, "cell", (0, None, stored_source.splitlines(keepends=True), "cell"))
    monkeypatch.setattr(bytecode, "_loaded_sources", {})
    exec(compile(source, "cell", "exec"), namespace := {"__name__": "__main__"})
    return namespace["functions"]


def dump_object(value, pickler=VersionedPickler):
    pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def switch_python_version(monkeypatch):
    monkeypatch.setattr(bytecode, "PYTHON_VERSION", "3.99")
    monkeypatch.setattr(marshal, "loads", None)  # Loading any bytecode now fails.


def test_another_python_version_runs_the_stored_source(monkeypatch):
    content = dump_object(run_cell(monkeypatch, CELL, CELL))
    del linecache.cache["cell"]
    content = dump_object(pickle.loads(content))  # as a worker does, which has no cell to read
    switch_python_version(monkeypatch)
    assert [function(5) for function in pickle.loads(content)] == [111, 120, 6, 6, 4]


@pytest.mark.parametrize(
    "stored_source", ["", CELL.replace("factor * value", "factor + value")], ids=["none", "edited"]
)
def test_bytecode_without_matching_source_is_refused_with_both_versions(monkeypatch, stored_source):
    content, version = dump_object(run_cell(monkeypatch, CELL, stored_source)[0]), bytecode.PYTHON_VERSION
    assert pickle.loads(content)(5) == 111
    switch_python_version(monkeypatch)
    with pytest.raises(UserError, match=rf"bytecode of Python {version}.*this is Python 3\.99"):
        pickle.loads(content)


def test_the_version_of_a_plain_cloudpickle_is_detected(monkeypatch):
    for function in run_cell(monkeypatch, CELL, ""):
        assert detect_python_version(cloudpickle.dumps(function)) == bytecode.PYTHON_VERSION
    assert detect_python_version(cloudpickle.dumps([len, np.arange(3)])) is None


@pytest.mark.parametrize(
    ("version", "code"),
    [  # of `lambda rows: rows.a`
        ("3.11", "97007c006a0000000000000000005300"),
        ("3.12", "97007c006a000000000000000000000000000000000000005300"),
        ("3.13", "9500550052000000000000000000000000000000000000002400"),
    ],
)
def test_the_version_of_older_bytecode_is_detected(version, code):
    assert detect_bytecode_version(bytes.fromhex(code)) == version


def test_a_portable_forest_predicts_the_same():
    from sklearn.ensemble import ExtraTreesClassifier

    x = np.random.default_rng(0).normal(size=(100, 3))
    forest = ExtraTreesClassifier(3, random_state=0).fit(x[:50], np.digitize(x[:50, 0], [-0.5, 0.5]))
    content = dump_object(forest, PortablePickler)
    assert b"sklearn.tree._tree" not in content
    np.testing.assert_array_equal(pickle.loads(content).predict_proba(x), forest.predict_proba(x))


def test_portable_pickles_hold_no_internals_of_pandas_and_restore_every_dtype():
    frame = pd.DataFrame(
        {
            "number": np.array([1.5, np.nan, 3], np.float32),
            "text": ["a", np.nan, "NA"],
            "category": pd.Categorical(["z", None, "a"], ["z", "unused", "a"], ordered=True),
            "nullable": pd.array([2**62 + 1, None, 3], "Int64"),
            "date": pd.to_datetime(["2024-01-01", None, "2024-06-01"]),
            7: pd.Series(["a", 1, None], dtype=object),
        }
    )
    frames = [frame, frame.set_index(["text", "number"]), frame.set_axis([3, 3, 1]), frame[[]], frame[:0]]
    content = dump_object([frames, frame["category"], Path("input/train.csv")], PortablePickler)
    strings = [argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str)]
    assert not [text for text in strings if "internals" in text or "arrays" in text or text.startswith("pathlib")]
    actual_frames, series, path = pickle.loads(content)
    for actual, expected in zip(actual_frames, frames, strict=True):
        pd.testing.assert_frame_equal(actual, expected)
    pd.testing.assert_series_equal(series, frame["category"])
    assert path == Path("input/train.csv")
