"""A member's feature steps and its encoder, applied in order."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pandas as pd

from stackyard.digest import hash_values
from stackyard.errors import UserError, make_unknown_error
from stackyard.features.base import FoldTarget
from stackyard.features.blocks import BlockEncoder, concatenate_features
from stackyard.features.custom import CustomStep
from stackyard.features.dates import Dates
from stackyard.features.encoders import create_encoder
from stackyard.features.step import Columns, Features, Matrix, Step, StepScope, infer_column_kinds

type StepCache = Callable[[str, Callable[[], Any], bool], Any]
"""`cache(key, compute, is_custom)` returns the value stored under `key`, and calls `compute` if there is none."""

_INDEPENDENCE_CHECK_ROWS = 1000


class Pipeline:
    """Applies three groups of steps, and then the encoder.

    1. `stateless_steps` do not use the target, and run once for all folds.
    2. `custom_steps` are the user's first transformer and the user's steps after it. They run in each fold.
    3. `builtin_steps` are the built-in steps that are fitted in each fold.

    The user's steps run in their listed order, and can read the columns in `drop`.
    """

    blocks: BlockEncoder | None = None

    def __init__(
        self, steps: dict[str, Step], kinds: dict[str, str], drop: list[str], encoding: str, accepts_sparse: bool
    ) -> None:
        """`steps` maps cache keys to steps, and `kinds` maps the input columns to their kinds."""
        self.encoder = create_encoder(encoding)
        self.kinds, self.drop, self.accepts_sparse = dict(kinds), drop, accepts_sparse
        custom = [step for step in steps.values() if step.is_custom]
        builtin = [step for step in steps.values() if not step.is_custom]
        functions = list(takewhile(lambda step: step.scope != StepScope.FOLD, custom))
        self.custom_steps = custom[len(functions) :]
        if any(step.scope == StepScope.TABLE for step in self.custom_steps):
            raise UserError(
                "A feature with sees_test: true cannot follow a transformer, which receives the target. Put it first."
            )
        for later, earlier in pairwise(reversed(functions)):
            if later.scope == StepScope.TABLE:
                earlier.scope = StepScope.TABLE
        self.stateless_steps = functions + [step for step in builtin if step.scope != StepScope.FOLD]
        if not any(isinstance(step, Dates) for step in builtin):
            builtin.insert(0, Dates())
        self.builtin_steps = [step for step in builtin if step.scope == StepScope.FOLD]
        self.builtin_steps.sort(key=lambda step: not step.feeds_others)
        self.keys = [key for step in (*self.stateless_steps, *self.custom_steps) for key in steps if steps[key] is step]

    @property
    def clocks(self) -> set[str]:
        """The columns that measure time."""
        return {name for step in self.builtin_steps for name in step.clocks}

    @property
    def names(self) -> list[str]:
        """The column or block from which each matrix column derives."""
        return self.encoder.names + (self.blocks.names if self.blocks else [])

    def prepare_frames(self, frames: list[pd.DataFrame], key: str, cache: StepCache) -> list[Features]:
        """Apply `stateless_steps` to `frames`: train, test and any extra rows. `key` identifies their content."""
        parts = [Features(frame) for frame in frames]
        for step, step_key in zip(self.stateless_steps, self.keys, strict=False):
            if step.is_custom:  # Later steps can read its output, so their keys include its key.
                key = result_key = hash_values(key, step_key, [])
            else:
                result_key = hash_values(key, step_key, self.drop)
            parts = self._apply_cached_step(step, parts, None, result_key, cache)
        return parts

    def prepare_new_rows(self, frame: pd.DataFrame, reference_frames: list[pd.DataFrame]) -> Features:
        """Apply `stateless_steps` to `frame`. Steps with `StepScope.TABLE` receive it after `reference_frames`."""
        parts = [Features(part) for part in (*reference_frames, frame)]
        for step in self.stateless_steps:
            parts = _add_outputs(parts, _run_step(step, parts, None))
        return parts[-1]

    def fit_custom_steps(self, parts: list[Features], target: FoldTarget, key: str, cache: StepCache) -> list[Features]:
        """Fit `custom_steps` on `parts[0]`, a fold's training rows, and apply them to all `parts`."""
        for step_count, step in enumerate(self.custom_steps, len(self.stateless_steps) + 1):
            parts = self._apply_cached_step(step, parts, target, hash_values(key, self.keys[:step_count]), cache)
        if any(step.is_custom for step in (*self.stateless_steps, *self.custom_steps)):
            for name in self.drop:  # The output columns of the user's steps were not known earlier.
                if name not in parts[0].frame and ":" not in name:
                    raise make_unknown_error("column for drop=", name, parts[0].frame)
        return parts

    def apply_custom_steps(self, part: Features) -> Features:
        for step in self.custom_steps:
            part = part.add_columns(step.transform(part.frame))
        return part

    def _apply_cached_step(
        self, step: Step, parts: list[Features], target: FoldTarget | None, key: str, cache: StepCache
    ) -> list[Features]:
        def compute_result() -> tuple[dict[str, Any], list[Columns], dict[str, str]]:
            step.select_columns({name: kind for name, kind in self.kinds.items() if name not in self.drop})
            outputs = _run_step(step, parts, target)
            if isinstance(step, CustomStep) and step.scope == StepScope.ROW:
                step.check_row_independence(_get_first_rows(parts), _get_first_rows(_add_outputs(parts, outputs)))
            state = dict(vars(step))
            if step.scope != StepScope.FOLD:
                state.pop("code", None)  # A function has no fitted state.
            return state, outputs, infer_column_kinds(outputs[0])

        state, outputs, kinds = cache(key, compute_result, step.is_custom)
        vars(step).update(state)
        self.kinds |= kinds
        return _add_outputs(parts, outputs)

    def fit_transform(self, part: Features, target: FoldTarget, appended: pd.DataFrame) -> Matrix:
        """Fit `builtin_steps` and the encoder. The `appended` columns, such as predictions, bypass the steps."""
        part = self._apply_builtin_steps(part, target, appended)
        if not self.encoder.uses_columns and not part.blocks:
            raise UserError("A model with encoding: terms needs a text column, and features=words or features=letters.")
        if not len(part.frame.columns) and not part.blocks:
            raise UserError("No column is left to learn from. Check drop=.")
        x = self.encoder.fit_transform(part.frame, target, self.clocks)
        if not part.blocks:
            return x
        self.blocks = BlockEncoder(part.blocks, self.accepts_sparse, use_tfidf=not self.encoder.uses_columns)
        return self.blocks.append_blocks(x, part.blocks)

    def transform(self, part: Features, appended: pd.DataFrame) -> Matrix:
        part = self._apply_builtin_steps(part, None, appended)
        x = self.encoder.transform(part.frame)
        return self.blocks.append_blocks(x, part.blocks) if self.blocks else x

    def _apply_builtin_steps(self, part: Features, target: FoldTarget | None, appended: pd.DataFrame) -> Features:
        part = replace(part, frame=self._select_input_columns(part.frame))
        step_input = part.frame
        kinds = {name: self.kinds[name] for name in step_input.columns.tolist() if name in self.kinds}
        for step in self.builtin_steps:
            if target:
                step.select_columns(kinds)
                output = step.fit_transform(step_input, target)
            else:
                output = step.transform(step_input)
            if step.dropped_columns:
                step_input = _drop_columns(part.frame, list(step.dropped_columns))
                part = replace(part, frame=step_input)
                kinds = {name: kind for name, kind in kinds.items() if name not in step.dropped_columns}
            if output := {name: values for name, values in output.items() if name not in self.drop}:
                part = part.add_columns(output)
                if step.feeds_others:
                    step_input = part.frame
                    if target:
                        kinds |= infer_column_kinds(output)
        if len(appended.columns):
            part = part.add_columns(dict(appended.items()))
        if self.encoder.accepts_dates:
            return part
        date_names = [name for name, dtype in part.frame.dtypes.items() if dtype.kind == "M"]
        return replace(part, frame=_drop_columns(part.frame, date_names))

    def _select_input_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that are not in `drop`. An id that is used as a feature becomes floats or a category."""
        if not self.encoder.uses_columns:
            frame = frame[[]]
        frame = _drop_columns(frame, self.drop).copy(deep=False)
        frame.index = pd.RangeIndex(len(frame))
        for name, dtype in frame.dtypes.items():
            if dtype.kind == "i":
                frame[name] = frame[name].astype(float)
            elif dtype.kind not in "fM" and not isinstance(dtype, pd.CategoricalDtype):
                frame[name] = frame[name].astype("category")
        return frame


def _drop_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return `frame` without those of `names` that it has. Unlike `DataFrame.drop`, this never copies the others."""
    frame = frame.copy(deep=False)
    for name in frame.columns.intersection(names):
        del frame[name]
    return frame


def _run_step(step: Step, parts: list[Features], target: FoldTarget | None) -> list[Columns]:
    """Return the output of `step` for each of `parts`. With a `target`, it is first fitted on `parts[0]`."""
    if step.scope == StepScope.TABLE:
        output = step.transform(concatenate_features(parts).frame)
        arrays: Columns = {name: getattr(values, "array", values) for name, values in output.items()}
        boundaries = np.cumsum([0, *map(len, parts)])
        return [{name: values[start:end] for name, values in arrays.items()} for start, end in pairwise(boundaries)]
    outputs = [step.fit_transform(parts[0].frame, target)] if target else []
    return outputs + [step.transform(part.frame) if len(part) else {} for part in parts[len(outputs) :]]


def _add_outputs(parts: list[Features], outputs: list[Columns]) -> list[Features]:
    return [part.add_columns(output) for part, output in zip(parts, outputs, strict=True)]


def _get_first_rows(parts: list[Features]) -> list[pd.DataFrame]:
    return [part.frame[:_INDEPENDENCE_CHECK_ROWS] for part in parts if len(part)]
