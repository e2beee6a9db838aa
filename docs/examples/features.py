"""Worked examples of your own features, for a table of daily sales by store.

Copy this file and conf/ into a competition folder, and change the column names.
"""

import pandas as pd


def margin(rows: pd.DataFrame) -> pd.DataFrame:
    """A ratio."""
    return rows.assign(margin=rows["price"] / rows["cost"])


def count(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """A count over train and test together, which its YAML file asks for with `sees_test`."""
    return rows.assign(**{f"{column}_count": rows.groupby(column)[column].transform("size")})


def store_facts(rows: pd.DataFrame, stores: pd.DataFrame) -> pd.DataFrame:
    """A join with a side table, which its YAML file declares."""
    return rows.merge(stores, on="store", how="left", validate="many_to_one")


class Lag:
    """The target `horizon` days earlier.

    It needs the target, so it is a transformer, and is fitted on each fold's training rows only. The horizon is
    the length of the test period: a shorter lag would be known in training, and missing for most test rows.
    """

    def __init__(self, date: str, keys: list[str], horizon: int) -> None:
        self.date, self.keys, self.horizon = date, keys, horizon

    def fit(self, rows: pd.DataFrame, target: pd.Series) -> "Lag":
        later = rows[self.keys].assign(**{self.date: rows[self.date] + pd.Timedelta(days=self.horizon)}, lag=target)
        self.history = later.groupby([*self.keys, self.date], as_index=False)["lag"].mean()
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.merge(self.history, on=[*self.keys, self.date], how="left")
