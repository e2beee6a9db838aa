"""Records what each member was made on, and compares it with today's dataset.

Members are filed under the hash of the main table and the folds. The columns that come from side tables, or are derived
from other columns, are hashed one by one, so that a member stays usable as long as its own columns are unchanged.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from stackyard.dataset.competition import Competition
from stackyard.digest import hash_array, hash_values
from stackyard.schema.conversion import to_plain
from stackyard.store.store import Store


class DerivedColumnsRecord(TypedDict):
    hashes: dict[str, str]  # of each derived or side column, in the order of the columns
    replaced: list[str]  # the columns that models do not read because derived columns replace them
    unusable: list[str]  # the columns that models do not read for other reasons


def describe_columns(
    train: pd.DataFrame, test: pd.DataFrame, columns: Mapping[str, Any], unusable: list[str]
) -> DerivedColumnsRecord:
    """`columns` holds an object with the attributes `origin` and `is_replaced` for each column."""
    derived = [name for name, column in columns.items() if column.origin]
    return DerivedColumnsRecord(
        hashes={name: hash_values(_hash_column(train[name]), _hash_column(test[name])) for name in derived},
        replaced=[name for name, column in columns.items() if column.is_replaced],
        unusable=unusable,
    )


def _hash_column(values: pd.Series) -> str:
    """Floats are hashed at the models' precision, since a library's upgrade may change the last digit of a sum."""
    if values.dtype.kind != "f":
        return hash_array(values)
    with np.errstate(over="ignore"):
        rounded = values.to_numpy(np.float32) + np.float32(0)  # Adding zero turns -0.0 into 0.0.
    return hash_array(np.where(np.isnan(rounded), np.float32("nan"), rounded))


@dataclass
class DatasetVersion:
    store: Store
    data: Competition
    _records: dict[str, DerivedColumnsRecord | None] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.data.derived_key

    def save(self) -> str:
        """Store the description of today's dataset, and return the key of its schema in `store.schemas`."""
        if self.key:
            self._get_current_record()
        schema = to_plain(self.data.schema)
        schema_key = hash_values(schema)
        self.store.schemas.write(schema_key, schema)
        return schema_key

    def _get_current_record(self) -> DerivedColumnsRecord:
        record = self._read_record(self.key)
        if record is None:
            data = self.data
            record = self._records[self.key] = describe_columns(
                data.train, data.test, data.columns, data.unusable_columns
            )
            self.store.dataset_versions.write(self.key, record)
        return record

    def find_changed_columns(self, derived_key: str) -> list[str] | None:
        """Return the columns of version `derived_key` that differ or are absent today, or None if it is unknown."""
        if derived_key in ("", self.key):
            return []
        record = self._read_record(derived_key)
        if record is None:
            return None
        if not self.key:
            return list(record["hashes"])
        hashes = self._get_current_record()["hashes"]
        return [name for name, column_hash in record["hashes"].items() if hashes.get(name) != column_hash]

    def has_column(self, derived_key: str, name: str) -> bool:
        """Return whether version `derived_key` had the derived column `name`, which today's version has."""
        if derived_key in ("", self.key):
            return bool(derived_key)
        record = self._read_record(derived_key)
        return record is None or name in record["hashes"]

    def restore_columns(self, derived_key: str) -> Competition:
        """Return today's dataset with only the derived columns of version `derived_key`, in that version's order."""
        data = self.data
        if derived_key in ("", self.key) or (record := self._read_record(derived_key)) is None:
            return data
        names = [name for name, column in data.columns.items() if not column.origin]
        names += [name for name in record["hashes"] if name in data.columns]
        columns = {name: replace(data.columns[name], is_replaced=name in record["replaced"]) for name in names}
        data = replace(data, columns=columns, train=data.train[names], test=data.test[names], derived_key=derived_key)
        return replace(data, unusable_columns=[name for name in record["unusable"] if name in columns])

    def _read_record(self, derived_key: str) -> DerivedColumnsRecord | None:
        if derived_key not in self._records:
            self._records[derived_key] = self.store.dataset_versions.read(derived_key)
        return self._records[derived_key]
