"""Stores folds, so that no upgrade can split the rows differently."""

import itertools
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from stackyard.config.folds import FoldSettings
from stackyard.dataset.competition import Competition
from stackyard.digest import hash_file, hash_values
from stackyard.errors import UserError
from stackyard.store.store import Store
from stackyard.validation.folds import FoldPlan
from stackyard.validation.splitters import make_folds

_POLICY = "policy2"  # part of the key of a plan; a plan that is stored without it comes from an earlier release


@dataclass(frozen=True)
class FoldRepository:
    store: Store
    settings: FoldSettings
    file: Path | None  # the path of cv.file

    def load_folds(self, data: Competition) -> FoldPlan:
        """Return the stored folds for `data`, making them if there are none. May append to `data.notes`."""
        earlier = self.find_earlier_folds(data)
        try:
            current = self._read_or_make_folds(data)
        except UserError:
            if earlier is None:
                raise
            return earlier
        if earlier is None or earlier.key == current.key:
            return earlier or current
        if earlier.description != current.description:
            data.notes.append(
                f"This output/ keeps the folds that its members were made on. New ones would be {current.description}. "
                f"To adopt them and train again, add cv.seed={self._find_unused_seed(data)}; "
                f"cv.seed={self.settings.seed} goes back."
            )
        return earlier

    def find_earlier_folds(self, data: Competition) -> FoldPlan | None:
        """Return the folds that an earlier release made for these settings, if members of `data` were made on them."""
        prefix = self._hash_settings(data)
        preferred = [prefix, f"{prefix}-{hash_values(_list_shaping_columns(data))}"]
        for key in dict.fromkeys([*preferred, *self.store.folds.list_keys(prefix)]):
            plan = None if _POLICY in key else self._read_folds(key)
            if plan is None or not self.store.get_members(hash_values(data.key, plan.key)).list_keys():
                continue
            if self.settings.group:  # The first release did not record this.
                plan.grouped_by = [[self.settings.group, self.settings.pattern]]
            return plan
        return None

    def _read_or_make_folds(self, data: Competition) -> FoldPlan:
        inputs = hash_values(_list_shaping_columns(data), data.time)
        key = f"{self._hash_settings(data)}-{_POLICY}-{inputs}"
        plan = self._read_folds(key)
        if plan is None:
            plan = make_folds(data, self.settings, self.file)
            self.store.folds.write(key, plan.to_record(), **plan.to_arrays())
        return plan

    def _read_folds(self, key: str) -> FoldPlan | None:
        arrays = self.store.folds.read(key)
        if arrays is None:
            return None
        return FoldPlan.from_record(arrays["record"], arrays)

    def _find_unused_seed(self, data: Competition) -> int:
        for seed in itertools.count(self.settings.seed):
            if replace(self, settings=replace(self.settings, seed=seed)).find_earlier_folds(data) is None:
                break
        return seed

    def _hash_settings(self, data: Competition) -> str:
        """Return the prefix of the keys of stored plans. It is the same in every release."""
        train_only_values = None
        if self.settings.group or self.settings.column:
            train_only_values = [values.astype("str").tolist() for _, values in data.train_only_columns.items()]
        settings = {
            name: value
            for name, value in asdict(self.settings).items()
            if value is not None or name not in ("series", "horizon", "cuts")
        }
        return hash_values(data.key, settings, self.file and hash_file(self.file), train_only_values)


def _list_shaping_columns(data: Competition) -> list[str]:
    """Return the derived columns that may order or group the folds."""
    return [name for name in data.derived_columns if not data.columns[name].is_aggregate]
