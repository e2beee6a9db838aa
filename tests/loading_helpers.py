"""Loads generated input directories directly, without composing a configuration or training a model."""

import re
import shlex

import numpy as np
import pandas as pd

from stackyard.config.reading import ReadSettings
from stackyard.config.settings import Settings
from stackyard.metrics.catalog import find_metric
from stackyard.schema.conversion import format_yaml, parse_yaml
from stackyard.stages.data_loading import CompetitionLoader
from stackyard.stages.stated_schema import StatedSchema
from stackyard.store.store import Store
from stackyard.validation.scoring import Scorer


def make_tables(row_count=60, test_count=20, seed=0, **columns):
    """Return train, test and the sample of a regression. `columns` are further features."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "a": random.normal(size=row_count).round(4),
            "colour": random.choice(["red", "green", "blue"], row_count),
        }
    ).assign(**columns)
    train = rows.assign(y=(20 + 2 * rows.a + 0.1 * random.normal(size=row_count)).round(4))[:-test_count]
    test = rows[-test_count:].reset_index(drop=True)
    return train, test, test[["id"]].assign(y=0)


def write_tables(directory, train, test=None, sample=None, **others):
    """Write the tables that are not None as CSV files, and return the input directory."""
    (directory / "input").mkdir(parents=True, exist_ok=True)
    for name, frame in ({"train": train, "test": test, "sample_submission": sample} | others).items():
        if frame is not None:
            frame.to_csv(directory / "input" / f"{name}.csv", index=False)
    return directory / "input"


def make_loader(directory, schema="", read=None, refresh=False, **settings):
    stated = StatedSchema(parse_yaml(schema, "The schema"), refresh=refresh)
    settings = Settings(read=ReadSettings(**read or {}), **settings)
    return CompetitionLoader(directory / "input", settings, Store(directory / "output"), stated)


def load_data(directory, schema="", metric="rmse", **settings):
    return make_loader(directory, schema, **settings).load_competition(metric and find_metric(metric))


def fill_with_column(data, name="a", form=None, rows=None):
    """Return the submission in which each test row's prediction is its value of the column `name`."""
    decider = Scorer(data, find_metric("rmse")).decider
    predictions = (data.test if rows is None else rows)[[name]].to_numpy()
    return (form or data.form).fill_submission(decider, predictions, decider.get_default_decision())


def assert_schema_reproduces(directory, data):
    """Check that the stored schema, and the schema as YAML given to inference, both load `data` again."""
    store = Store(directory / "output")
    for key in store.dataset_cache.list_keys():
        store.dataset_cache.remove(key)
    loader = make_loader(directory)
    for loaded in (
        loader.load_schema(data.schema, find_metric("rmse")),
        load_data(directory, format_yaml(data.schema)),
    ):
        assert (loaded.key, loaded.derived_key, loaded.schema) == (data.key, data.derived_key, data.schema)
        assert loaded.form.serialize(fill_with_column(loaded, _get_number(data))) == data.form.serialize(
            fill_with_column(data, _get_number(data))
        )


def extract_overrides(message, key):
    """Return the overrides of `key` that `message` suggests, as a shell would pass them."""
    quoted = re.findall(rf"(?:'{re.escape(key)}=(?:[^']|'\"'\"')*'|(?<![\w'.]){re.escape(key)}=\w+)", message)
    return [shlex.split(text)[0] for text in quoted]


def _get_number(data):
    return next(name for name in data.get_feature_names("number") if data.test[name].notna().all())
