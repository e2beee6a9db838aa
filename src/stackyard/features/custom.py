"""Runs the user's feature functions and transformers, and validates their output."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from stackyard.errors import UserError, format_values
from stackyard.features.base import FoldTarget, get_categorical_columns
from stackyard.features.step import Columns, Features, Step, StepScope
from stackyard.io.missing import convert_to_strings
from stackyard.schema.kinds import ColumnKind

_MAX_NARROW_COLUMNS = 64  # A sparse output up to this width becomes ordinary columns, which later steps can read.


def convert_to_plain_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` as user code receives it: with categories as strings, and a default index."""
    strings = {name: convert_to_strings(frame[name]) for name in get_categorical_columns(frame)}
    return frame.assign(**strings).reset_index(drop=True)


class CustomStep(Step):
    """Wraps `code`: a function from frame to frame, or an object with `fit` and `transform`."""

    is_custom = True
    may_be_sparse = True
    allows_sparse = False  # The oldest stored steps converted every output to dense columns.

    def __init__(self, name: str, code: Any, sees_test: bool) -> None:
        self.name, self.code, self.allows_sparse = name, code, True
        self.is_transformer = hasattr(code, "fit")
        self.kinds: dict[str, ColumnKind] | None = None  # of the output columns, from the first call
        if not self.is_transformer:
            self.scope = StepScope.TABLE if sees_test else StepScope.ROW
        elif sees_test:
            raise UserError(
                f"The feature '{name}' is a transformer and receives the target, so it cannot have sees_test: true. "
                "Make it a function."
            )
        else:
            self.code = copy.deepcopy(code)

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget) -> Columns:
        if self.is_transformer and hasattr(self.code, "fit_transform"):
            return self._validate_output(frame, self.code.fit_transform(convert_to_plain_frame(frame), target.values))
        if self.is_transformer:
            self.code.fit(convert_to_plain_frame(frame), target.values)
        return self.transform(frame)

    def transform(self, frame: pd.DataFrame) -> Columns:
        function = self.code.transform if self.is_transformer else self.code
        return self._validate_output(frame, function(convert_to_plain_frame(frame)))

    def _validate_output(self, frame: pd.DataFrame, output: Any) -> Columns:
        """Return the columns of `output` that are new or differ from those of the input `frame`."""
        is_sparse = self.allows_sparse and hasattr(output, "tocsr")
        if is_sparse and output.shape[1] > _MAX_NARROW_COLUMNS and output.shape[0] == len(frame):
            return {self.name: output.tocsr().astype(np.float32)}
        output = self._convert_to_frame(frame, output)
        if self.kinds is None:
            self.kinds = {name: _infer_kind(values.infer_objects()) for name, values in output.items()}
        if missing_names := [name for name in self.kinds if name not in output]:
            raise UserError(
                f"The feature '{self.name}' returned {format_values(missing_names)} for the training rows only. "
                "Return the same columns for any rows."
            )
        output = pd.DataFrame({name: _convert_to_kind(output[name], kind) for name, kind in self.kinds.items()})
        frame = frame.reset_index(drop=True)
        self._check_row_order(frame, output)
        return {name: values for name, values in output.items() if name not in frame or not values.equals(frame[name])}

    def _convert_to_frame(self, frame: pd.DataFrame, output: Any) -> pd.DataFrame:
        if hasattr(output, "toarray"):
            output = output.toarray()
        if isinstance(output, np.ndarray):
            output = pd.DataFrame(output).infer_objects().add_prefix(f"{self.name}_")
        if isinstance(output, pd.Series):
            output = output.to_frame(self.name if output.name in (None, *frame) else output.name)
        if not isinstance(output, pd.DataFrame) or len(output) != len(frame):
            description = f"{len(output):,} rows" if isinstance(output, pd.DataFrame) else type(output).__name__
            raise UserError(
                f"The feature '{self.name}' received {len(frame):,} rows and returned {description}. "
                "Return a frame with the same rows."
            )
        if output.index.sort_values().equals(pd.RangeIndex(len(frame))):
            output = output.sort_index()
        return output.reset_index(drop=True).rename(columns=str)

    def _check_row_order(self, frame: pd.DataFrame, output: pd.DataFrame) -> None:
        """Reject rows that were reordered and reindexed, as by a sort or a merge: their labels would not match."""
        common_names = [name for name in output if name in frame and output[name].dtype == frame[name].dtype]
        changed = [name for name in common_names if not output[name].equals(frame[name])]
        if changed and len(frame) > 20 and all(_is_permutation(output[name], frame[name]) for name in changed):
            raise UserError(
                f"The feature '{self.name}' returned its rows in another order. Keep their order, or their index."
            )

    def check_row_independence(self, inputs: list[pd.DataFrame], outputs: list[pd.DataFrame]) -> None:
        """Check that shuffled subsets of the rows of `inputs` are transformed to the same values as in `outputs`."""
        frame = pd.concat(map(convert_to_plain_frame, inputs), ignore_index=True)
        expected = pd.concat(map(convert_to_plain_frame, outputs), ignore_index=True)
        shuffled = np.random.default_rng(0).permutation(len(frame))
        for rows in (shuffled, shuffled[: len(frame) // 2], *shuffled[:5, None]):
            try:
                actual = Features(frame.iloc[rows]).add_columns(self.transform(frame.iloc[rows])).frame
            except Exception:  # The function may need a value that the subset lacks.
                continue
            if differing := [name for name in actual if not _is_close(actual[name], expected[name].iloc[rows])]:
                raise UserError(
                    f"The feature '{self.name}' gives a row a value of {format_values(differing, 3)} that depends on "
                    "the other rows, so train and test would not agree.\n"
                    "Add `sees_test: true` to its YAML to run it on both together, or make it a transformer."
                )


def _infer_kind(values: pd.Series) -> ColumnKind:
    if values.dtype.kind == "M":
        return ColumnKind.DATE
    if values.dtype.kind in "fiubm":
        return ColumnKind.NUMBER
    return ColumnKind.CATEGORY


def _convert_to_kind(values: pd.Series, kind: ColumnKind) -> pd.Series:
    if kind == ColumnKind.DATE:
        return pd.to_datetime(values).dt.tz_localize(None)
    if kind == ColumnKind.CATEGORY:
        return convert_to_strings(values).astype("category")
    numbers = values.dt.total_seconds() if values.dtype.kind == "m" else values.astype(float)
    return numbers.where(np.isfinite(numbers))


def _is_permutation(left: pd.Series, right: pd.Series) -> bool:
    return bool(left.sort_values(ignore_index=True).equals(right.sort_values(ignore_index=True)))


def _is_close(actual: pd.Series, expected: pd.Series) -> bool:
    if actual.dtype.kind == "f":
        tolerance = 1e-5 * np.nan_to_num(expected.abs().max())
        return bool(np.allclose(actual, expected, rtol=1e-4, atol=tolerance, equal_nan=True))
    return bool(actual.astype("str").array.equals(expected.astype("str").array))
