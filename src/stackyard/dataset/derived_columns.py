"""Computes the derived columns that a table's schema lists. The source columns stay, for the user's own features."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import Column, ColumnReader, Values, infer_string_kind
from stackyard.dataset.holidays import compute_holiday_columns
from stackyard.errors import UserError, make_unknown_error, require_choice
from stackyard.io import nested, quantities
from stackyard.io.dates import build_dates, parse_dates, parse_local_hours
from stackyard.io.missing import convert_to_strings
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.tables import Derivation, DerivedColumn, TableSchema
from stackyard.schema.time import DerivedDate

type ColumnDeriver = DerivedColumn | DerivedDate

_EARTH_RADIUS_KM = 6371
_SOURCE_DTYPES = {  # for each derivation, the accepted sequences of NumPy dtype kinds; O is a categorical
    Derivation.QUANTITY: ("O",),
    Derivation.CLOCK: ("O", "OO"),
    Derivation.NESTED: ("O",),
    Derivation.LOCAL_HOUR: ("M",),
    Derivation.COORDINATES: ("ff", "ffff"),
    Derivation.HOLIDAYS: ("MO",),
}


def list_derivers(table: TableSchema, column_names: Sequence[str]) -> list[ColumnDeriver]:
    """Return the table's derivations in the order of their columns: by source column, and those of several last."""
    indices = {name: index for index, name in enumerate(column_names)}
    derivers: list[ColumnDeriver] = [*(table.dates or ()), *(table.derived or ())]
    for deriver in derivers:
        for name in deriver.columns or [""]:
            if name not in indices:
                raise make_unknown_error("source column for `dates` or `derived` named", name, indices)
    return sorted(derivers, key=lambda item: indices[item.columns[0]] if len(item.columns) == 1 else len(indices))


def add_derived_columns(frame: pd.DataFrame, derivers: Sequence[ColumnDeriver], reader: ColumnReader) -> pd.DataFrame:
    derived_columns: dict[str, Values] = {}
    for deriver in derivers:
        derived_columns |= compute_derived_columns(deriver, frame, reader)
    if derived_columns:
        return pd.DataFrame(dict(frame.items()) | derived_columns, frame.index, copy=False)
    return frame


def add_reference_columns(
    frame: pd.DataFrame, derivers: Sequence[ColumnDeriver], reader: ColumnReader, columns: dict[str, Column]
) -> pd.DataFrame:
    """Return the training `frame` with its derived columns, and add their descriptions to `columns`."""
    series = dict(frame.items())
    for deriver in derivers:
        is_nested = isinstance(deriver, DerivedColumn) and deriver.kind == Derivation.NESTED
        for name, values in compute_derived_columns(deriver, frame, reader).items():
            series[name] = pd.Series(values, frame.index, name=name)
            origin = f"from {', '.join(deriver.columns)}"
            columns[name] = describe_derived_column(series[name], origin, deriver.columns, is_plain=not is_nested)
        if deriver.replaces_column:
            columns[deriver.columns[0]] = replace(columns[deriver.columns[0]], is_replaced=True)
    return pd.DataFrame(series, frame.index, copy=False) if derivers else frame


def describe_derived_column(
    values: pd.Series | Values, origin: str, parents: tuple[str, ...] = (), is_plain: bool = False
) -> Column:
    """With `is_plain`, strings are categories whatever they look like."""
    series = pd.Series(values, copy=False)
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return Column(
            ColumnKind.DATE if series.dtype.kind == "M" else ColumnKind.NUMBER, origin=origin, parents=parents
        )
    levels = series.dtype.categories
    if str(series.name).endswith("items") and len(levels) >= 50:
        kind = ColumnKind.TEXT
    elif is_plain:
        kind = ColumnKind.CATEGORY
    else:
        kind = infer_string_kind(pd.Series(levels, dtype="str"), len(series))
    return Column(kind, levels, origin=origin, parents=parents)


def compute_derived_columns(deriver: ColumnDeriver, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    if isinstance(deriver, DerivedDate):
        return {deriver.name: build_dates(frame, deriver)}
    if "".join(frame[name].dtype.kind for name in deriver.columns) not in _SOURCE_DTYPES[deriver.kind]:
        raise UserError(
            f"The derivation '{deriver.kind}' does not apply to the columns {list(deriver.columns)}. "
            "Remove it from `derived` in the schema."
        )
    parts = _DERIVATIONS[deriver.kind](deriver, frame, reader)
    prefix = deriver.columns[-1] if deriver.kind == Derivation.CLOCK else deriver.columns[0]
    return {f"{prefix}:{suffix}": values for suffix, values in parts.items()}


def check_depth(reader: ColumnReader, name: str, cells: pd.Series) -> None:
    if not reader.is_dropped(name) and any(map(nested.is_too_deep, cells)):
        raise reader.make_cell_error(name, f"nests values more than {nested.MAX_DEPTH} levels deep, which is the limit")


def _derive_quantity(deriver: DerivedColumn, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    require_choice("family of units", deriver.units or "time", quantities.UNITS)
    source = frame[deriver.columns[0]]
    parts = {"number": _expand_levels(source, quantities.parse_amounts(_get_levels(source), deriver.units))}
    if deriver.usual_shape is not None:
        shapes = quantities.compute_shapes(_get_levels(source))
        parts["other"] = _expand_levels(source, shapes.where(shapes != deriver.usual_shape))
    return parts


def _derive_clock(deriver: DerivedColumn, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    sources = [frame[name] for name in deriver.columns]
    hours = [_expand_levels(source, quantities.parse_clock_hours(_get_levels(source))) for source in sources]
    if len(hours) == 1:
        return {"hours": hours[0]}
    return {f"hours after {deriver.columns[0]}": hours[1] - hours[0]}


def _derive_nested(deriver: DerivedColumn, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    source, parts = frame[deriver.columns[0]], {}
    check_depth(reader, deriver.columns[0], _get_levels(source))
    for name, values in nested.read_fields(_get_levels(source), list(deriver.fields)).items():
        if deriver.fields[name] == ColumnKind.NUMBER:
            values = pd.to_numeric(values, errors="coerce").astype(float)
            values = values.where(np.isfinite(values))
        elif deriver.fields[name] == ColumnKind.DATE:
            values = pd.Series(parse_dates(values.fillna("").astype("str"), None))
        parts[name] = _expand_levels(source, values)
    return parts


def _derive_local_hour(deriver: DerivedColumn, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    hours = np.full(len(frame), np.nan)  # `frame` may end with rows that are not in the file.
    if name := reader.table.find_column(deriver.columns[0]):
        hours[: reader.table.row_count] = parse_local_hours(reader.table.get_text(name))
    return {"local_hour": hours}


def _derive_coordinates(deriver: DerivedColumn, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    """Rotate one point, so that trees can split along more directions, or measure from one point to another."""
    latitude, longitude, *destination = (np.radians(frame[name].to_numpy()) for name in deriver.columns)
    if not destination:
        angles = {degrees: np.radians(degrees) for degrees in (30, 60, 120, 150)}
        return {
            f"turned {degrees}": np.degrees(latitude * np.cos(angle) + longitude * np.sin(angle))
            for degrees, angle in angles.items()
        }
    north, east = destination[0] - latitude, destination[1] - longitude
    haversine: Array = np.sin(north / 2) ** 2 + np.cos(latitude) * np.cos(destination[0]) * np.sin(east / 2) ** 2
    return {
        f"km to {deriver.columns[2]}": 2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine.clip(0, 1))),
        f"bearing to {deriver.columns[2]}": np.arctan2(east * np.cos(latitude), north),
    }


def _derive_holidays(deriver: DerivedColumn, frame: pd.DataFrame, reader: ColumnReader) -> dict[str, Values]:
    return compute_holiday_columns(*(frame[name] for name in deriver.columns))


_DERIVATIONS: dict[Derivation, Callable[[DerivedColumn, pd.DataFrame, ColumnReader], dict[str, Values]]] = {
    Derivation.QUANTITY: _derive_quantity,
    Derivation.CLOCK: _derive_clock,
    Derivation.NESTED: _derive_nested,
    Derivation.LOCAL_HOUR: _derive_local_hour,
    Derivation.COORDINATES: _derive_coordinates,
    Derivation.HOLIDAYS: _derive_holidays,
}


def _get_levels(source: pd.Series) -> pd.Series:
    return pd.Series(source.dtype.categories, dtype="str")


def _expand_levels(source: pd.Series, per_level: pd.Series) -> Values:
    """Return, for each row of the categorical `source`, the entry of `per_level` for its level."""
    codes = source.array.codes
    if per_level.dtype.kind in "fM":
        return per_level.reindex(range(len(per_level) + 1)).to_numpy()[codes]
    order, levels = pd.factorize(convert_to_strings(per_level), sort=True)
    return pd.Categorical.from_codes(np.append(order, -1)[codes], levels)
