"""Converts format 1's side tables to schema types that reproduce the names and the values of their columns."""

import re
from pathlib import PurePath

from stackyard.dataset.related.joining import JoinPlan, SideTables
from stackyard.io.input_files import InputFiles
from stackyard.migrations.format_1_stubs import Stub
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.relationships import Cardinality, Relationship
from stackyard.schema.tables import DecimalMark, Derivation, DerivedColumn, TableSchema, group_by_kind
from stackyard.schema.time import DerivedDate

# Format 1 left dates with these names visible after the cutoff.
_PLANNED_NAME = re.compile(r"(?i)due|expir|schedul|planned|deadline|matur|estimated|expected")
_UNIT_FAMILIES = ("time", "mass", "length", "bytes", "volume", "count")
_DERIVATIONS = {
    "Quantity": Derivation.QUANTITY,
    "Clock": Derivation.CLOCK,
    "Nested": Derivation.NESTED,
    "LocalHour": Derivation.LOCAL_HOUR,
    "Place": Derivation.COORDINATES,
    "Holidays": Derivation.HOLIDAYS,
}


def convert_related(related: Stub, inputs: InputFiles) -> SideTables:
    """Return the tables, relationships and plans of a format-1 `Related`, whose files are now among `inputs`."""
    tables = {link.table.name: _convert_table(link.table, inputs) for link in related.links}
    relationships = tuple(_convert_link(link) for link in related.links)
    side_tables = SideTables(tables, relationships, inputs)
    for link, relationship in zip(related.links, relationships, strict=True):
        if relationship.columns is None:
            continue
        plan = JoinPlan(relationship.columns)
        if aggregates := related.plans.get(relationship.name):
            codes = tuple(name for name in aggregates.roles.categories if name not in aggregates.roles.numbers)
            plan = JoinPlan(relationship.columns, codes, aggregates.step, aggregates.latest)
        side_tables.plans[relationship.name] = plan
        side_tables.coverage[relationship.name] = link.reach
    return side_tables


def convert_column_derivers(meanings: list[Stub]) -> tuple[tuple[DerivedDate, ...], tuple[DerivedColumn, ...]]:
    """Return the values of `TableSchema.dates` and `TableSchema.derived` for format 1's `Meaning` objects."""
    dates, derived = [], []
    for deriver in meanings:
        columns = tuple(deriver.parents)
        if deriver.class_name == "IntegerDate":
            dates.append(DerivedDate(columns, deriver.form, deriver.replaces))
        elif deriver.class_name == "DateParts":
            dates.append(DerivedDate(columns, " ".join(["%Y", "%m", "%d", "%H"][: len(columns)]), deriver.replaces))
        else:
            family = getattr(deriver, "family", None)
            units = None if family is None else _UNIT_FAMILIES[family]
            fields = {name: ColumnKind(kind) for name, kind in getattr(deriver, "kinds", {}).items()}
            kind = _DERIVATIONS[deriver.class_name]
            derived.append(
                DerivedColumn(kind, columns, deriver.replaces, units, getattr(deriver, "usual", None), fields)
            )
    return tuple(dates), tuple(derived)


def _convert_table(table: Stub, inputs: InputFiles) -> TableSchema:
    columns = {name: column for name, column in table.schema.items() if not column.origin}
    day_orders = [column.dayfirst for column in columns.values() if column.dayfirst is not None]
    dates, derived = convert_column_derivers(table.meanings)
    return TableSchema(
        files=tuple(_find_file(path, inputs) for path in table.paths),
        encoding=table.settings.encoding,
        decimal=table.settings.decimal and DecimalMark(table.settings.decimal),
        dayfirst=next(iter(day_orders), table.settings.dayfirst),
        columns=group_by_kind({name: ColumnKind(column.kind) for name, column in columns.items()}),
        dates=dates,
        derived=derived,
    )


def _find_file(path: PurePath, inputs: InputFiles) -> str:
    """Return the current name of the file that was at `path`, in the input directory or in one of its archives."""
    names = (inputs.get_name(file) for pattern in ("*", "*/*") for file in sorted(inputs.directory.glob(pattern)))
    members = (member for name in names for member in inputs.expand_archive(name))
    return next((member for member in members if PurePath(member).name == path.name), path.name)


def _convert_link(link: Stub) -> Relationship:
    name, parent = link.table.name, link.parent
    dates = [column for column, description in link.table.schema.items() if description.kind == "date"]
    time, cutoff = link.time, link.main_time
    if parent and parent.time and cutoff != parent.main_time:  # The parent's time was used.
        time = None
    return Relationship(
        name=name,
        table=name,
        key=dict(link.key),
        cardinality=Cardinality.LOOKUP if link.is_lookup else Cardinality.ONE_TO_MANY,
        parent=parent and parent.table.name,
        normalized=tuple(link.key),
        time=time,
        cutoff=cutoff,
        known_in_advance=tuple(column for column in dates if _PLANNED_NAME.search(column)),
        columns=None if parent and link.is_lookup else tuple(column.removeprefix(f"{name}.") for column in link.made),
        evidence="kept from an earlier version",
    )
