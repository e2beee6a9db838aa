"""Generated competitions with side tables."""

import shutil
from unittest.mock import patch

import numpy as np
import pandas as pd

START = pd.Timestamp("2023-01-01")


def write_tables(ws, main, test_count=100, **tables):
    """Replace the workspace's input. The last `test_count` rows of `main` are test's."""
    directory = ws.folder / "input"
    shutil.rmtree(directory)
    directory.mkdir()
    if "y" not in main:
        main = main.assign(y=np.random.default_rng(99).normal(size=len(main)).round(4))
    main[:-test_count].to_csv(directory / "train.csv", index=False)
    main[-test_count:].drop(columns="y").to_csv(directory / "test.csv", index=False)
    main[-test_count:].iloc[:, :1].assign(y=0.5).to_csv(directory / "sample_submission.csv", index=False)
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)


def load_data(ws, *overrides, **settings):
    """Return the competition. The check for shifted features is off, so that it cannot hide a wrong cutoff."""
    with (
        patch("stackyard.inference.pipeline.find_shifted_features", return_value=()),
        ws.session(*overrides, **{"metric": "rmse"} | settings) as session,
    ):
        return session.context.data


def join_rows(data):
    return pd.concat([data.train, data.test], ignore_index=True)


def list_keys(data):
    return [(relationship.table, relationship.key) for relationship in data.schema.relationships]


def make_main(rng, row_count=400, **columns):
    return pd.DataFrame({"id": np.arange(1, row_count + 1), "z": rng.normal(size=row_count).round(3)} | columns)


def make_days(days, unit="D"):
    return START + pd.to_timedelta(days, unit)


def make_payments(rng, row_count=400, later_in_test=False):
    """Return customers with a cutoff at noon, all their payments, and the mean of the earlier ones.

    Each train row has a payment two hours after its cutoff, as each test row has with `later_in_test`.
    """
    main = make_main(rng, row_count, customer=[f"C{index}x" for index in range(row_count)])
    main["when"] = make_days(rng.integers(100, 400, row_count) + 0.5)
    earlier = main.loc[main.index.repeat(3), ["customer", "when"]]
    earlier["when"] -= pd.to_timedelta(rng.integers(26 * 60, 60 * 24 * 60, len(earlier)), "min")
    later = main[["customer", "when"]][: row_count if later_in_test else -100]
    payments = pd.concat([earlier, later.assign(when=later["when"] + pd.Timedelta(hours=2))], ignore_index=True)
    payments = payments.rename(columns={"when": "paid"}).assign(amount=rng.gamma(2, 5, len(payments)).round(2))
    expected = payments[: len(earlier)].groupby("customer").amount.mean()[main.customer].to_numpy()
    return main, payments, expected
