"""Finds the columns that cannot be features: blank in one file, or spelled incompatibly in the two."""

import pandas as pd

from stackyard.dataset.competition import Competition
from stackyard.errors import format_override, format_values
from stackyard.io.missing import MISSING
from stackyard.io.tables import Table
from stackyard.schema.kinds import ColumnKind


def check_columns(data: Competition, test: Table) -> None:
    """Fill in `data.unusable_columns` and `data.refusals`, and add a note for every column that is left out."""
    features = data.layout.features
    blank_columns = {
        "test": [name for name in features if _is_blank_in_test(data.train[name], data.test[name])],
        "train": [name for name in features if data.columns[name].is_blank],
    }
    for file, names in blank_columns.items():
        if names:
            data.unusable_columns += names
            data.notes.append(f"Left out, because they are blank in the {file} file: {format_values(names, 20)}.")
    for name in set(features) & set(data.get_feature_names(ColumnKind.CATEGORY)):
        train_levels, test_levels = data.train[name].cat.categories, data.test[name].cat.categories
        if len(test_levels) == 0 or test_levels.isin(train_levels).any():
            continue
        if (
            pd.to_numeric(test_levels, errors="coerce").notna().all()
            and pd.to_numeric(train_levels, errors="coerce").isna().all()
        ):
            data.refusals[name] = (
                f"{test.source}, column '{name}' has {format_values(test_levels, 3)} where train has "
                f"{format_values(train_levels, 3)}.\n"
                f"Spell them alike, or leave it out with {format_override('drop', [name])}"
            )


def _is_blank_in_test(train: pd.Series, test: pd.Series) -> bool:
    """A column that is filled in only once the outcome is known is the most common leak."""
    train_levels = getattr(train.dtype, "categories", [])

    def compute_filled_share(values: pd.Series) -> float:
        is_missing = values.isna()
        if isinstance(values.dtype, pd.CategoricalDtype) and len(levels := values.cat.categories) < 10:
            is_missing |= values.isin(levels[levels.str.lower().isin(MISSING)].difference(train_levels))
        return 1 - float(is_missing.mean())

    test_share = compute_filled_share(test)
    if test_share > 0.05:
        return False
    train_share = compute_filled_share(train)
    return test_share <= 0.05 * train_share and train_share * len(test) >= 10  # A few rows may be blank by chance.
