"""Completes a relationship's time, cutoff, resolution and gap."""

from dataclasses import dataclass, replace

import pandas as pd

from stackyard.dataset.columns import Column
from stackyard.dataset.competition import Competition
from stackyard.dataset.related.lookups import exclude_key_columns
from stackyard.errors import UserError, format_override, make_unknown_error
from stackyard.inference.relationships import cutoffs
from stackyard.inference.relationships.cutoffs import TimeComparison
from stackyard.inference.relationships.pairs import RowPairs
from stackyard.inference.relationships.profiles import infer_resolution
from stackyard.inference.relationships.samples import SideSample
from stackyard.inference.relationships.statements import Entry
from stackyard.inference.relationships.times import read_zone, require_readable_times
from stackyard.io.dates import is_time_name
from stackyard.io.tables import match_name
from stackyard.schema.relationships import Relationship
from stackyard.schema.schema import TRAIN

_ZONE_GAP = 0.6  # days; no zone is further than 14 hours from UTC, or from another reading of its abbreviation


def find_column(name: str, frame: pd.DataFrame) -> str:
    if column := match_name(name, list(frame)):
        return column
    raise make_unknown_error("column for a relationship named", name, frame)


@dataclass
class TimeInference:
    data: Competition
    sample: SideSample
    pairs: RowPairs  # whose side rows also have the columns of their look-ups
    inherited_cutoff: str | None  # of the parent relationship
    notes: list[str]

    def complete_relationship(self, relationship: Relationship, entry: Entry) -> Relationship:
        """Return `relationship` with the fields about time that `entry` does not state."""
        relationship = self._resolve_stated_columns(relationship)
        has_time_key = any(
            self.pairs.side[name].dtype.kind == "M" or name in relationship.resolution for name in relationship.key
        )
        if "evidence" in entry or not len(self.pairs.side_indices):
            return relationship
        if not relationship.time and ("time" in entry or has_time_key):
            return relationship
        if not relationship.time:
            self._require_readable_times(relationship)
        if "cutoff" not in entry or (relationship.cutoff and not relationship.time):
            relationship = self._infer_columns(relationship)
        if not relationship.cutoff:
            return relationship
        resolution = {
            name: cutoffs.limit_to_day(infer_resolution(self.pairs.side[name]))
            for name in self._list_dates(relationship, self.sample.columns)
        }
        if relationship.time:
            comparison = TimeComparison(self.pairs, relationship.time, relationship.cutoff)
            resolution[relationship.time] = None if relationship.is_lookup else comparison.resolution
            relationship = replace(relationship, gap=relationship.gap or self._infer_gap(relationship, comparison))
        inferred = {name: period for name, period in resolution.items() if period}
        relationship = replace(relationship, resolution=inferred | relationship.resolution)
        hidden_count = len(self.pairs.side_indices) - len(self.pairs.filter_visible(relationship).side_indices)
        if hidden_count:
            self.notes.append(
                f"{relationship.name}: {hidden_count / len(self.pairs.side_indices):.1%} of the rows that match a main "
                f"row are hidden from it, since their {relationship.time} is not certainly before its "
                f"{relationship.cutoff}. If they were known by then: related.{relationship.name}.time=none"
            )
        return relationship

    def _resolve_stated_columns(self, relationship: Relationship) -> Relationship:
        side, main = self.pairs.side, self.pairs.main
        time = relationship.time and find_column(relationship.time, side)
        cutoff = relationship.cutoff and find_column(relationship.cutoff, main)
        if time and cutoff and side[time].dtype.kind + main[cutoff].dtype.kind not in ("MM", "ff", "fi"):
            time = f"{time}:date" if f"{time}:date" in side else time
            cutoff = f"{cutoff}:date" if f"{cutoff}:date" in main else cutoff
        kinds = {frame[name].dtype.kind for frame, name in ((side, time), (main, cutoff)) if name}
        if not (kinds <= {"M"} or kinds <= {"f", "i"}):
            raise UserError(
                f"The time and the cutoff of {relationship.name} must both be dates or both be numbers; "
                f"got time={time!r} and cutoff={cutoff!r}."
            )
        known_in_advance = tuple(find_column(name, side) for name in relationship.known_in_advance)
        return replace(relationship, time=time, cutoff=cutoff, known_in_advance=known_in_advance)

    def _list_dates(self, relationship: Relationship, columns: dict[str, Column]) -> list[str]:
        names = exclude_key_columns(columns, relationship)
        return [name for name in names if self.pairs.side[name].dtype.kind == "M"]

    def _list_cutoffs(self, relationship: Relationship) -> list[list[str]]:
        """Return the main table's candidate dates in groups, each of which is tried only if the earlier ones fail."""
        data, main = self.data, self.pairs.main
        if cutoff := relationship.cutoff or self.inherited_cutoff or (data.time and data.time.column):
            return [[cutoff]]
        dates = [name for name in main.select_dtypes("datetime") if main[name].count() > len(main) / 2]
        main_dates = [name for name in dates if name in data.columns]
        later = [name for name in main_dates if data.test[name].median() > data.train[name].quantile(0.9)]
        return [later, main_dates, [name for name in dates if name not in main_dates]]

    def _infer_columns(self, relationship: Relationship) -> Relationship:
        side, main = self.pairs.side, self.pairs.main
        table_columns = exclude_key_columns(self.sample.columns, relationship)
        dates = self._list_dates(relationship, table_columns)
        dates = dates or [name for name in side.select_dtypes("datetime") if name not in self.sample.columns]
        numbers = [name for name, column in table_columns.items() if not column.origin and not relationship.is_lookup]
        numbers = [name for name in numbers if side[name].dtype.kind == "f" and is_time_name(name)]
        numbers = [name for name in numbers if side[name].nunique() > 12]
        times = cutoffs.list_side_times(self.pairs, dates)
        if relationship.time:
            times, numbers = ([relationship.time], []) if relationship.time in dates else ([], [relationship.time])
        is_forced = bool(relationship.cutoff or (self.data.time and not self.inherited_cutoff))
        groups = self._list_cutoffs(relationship)
        rejected: list[TimeComparison] = []
        for group in groups:
            group = [name for name in group if main[name].dtype.kind == "M"]
            comparisons = [TimeComparison(self.pairs, time, cutoff) for cutoff in group for time in times]
            if comparisons and relationship.is_lookup:
                return cutoffs.apply_lookup_comparison(relationship, comparisons)
            if best := cutoffs.select_comparison(comparisons, is_forced):
                return replace(relationship, time=best.time, cutoff=best.cutoff)
            if group and dates and not times:  # No date says when a row was recorded, but later ones are hidden.
                return replace(relationship, cutoff=min(group, key=lambda name: -main[name].median().value))
            rejected += comparisons
        is_fixed = len(groups) == 1
        periods = groups[0] if is_fixed else [name for name in self.data.layout.features if is_time_name(name)]
        periods = [name for name in periods if main[name].dtype.kind == "f"]
        comparisons = cutoffs.list_numeric_comparisons(self.pairs, numbers, periods, is_fixed)
        if not rejected and (best := cutoffs.select_comparison(comparisons, is_forced)):
            return replace(relationship, time=best.time, cutoff=best.cutoff)
        if rejected := rejected or comparisons:
            self._note_start(relationship, min(rejected, key=lambda comparison: comparison.strictness))
        if relationship.is_lookup or self.inherited_cutoff:
            return relationship
        return replace(
            relationship, time=next(iter(sorted(times, key=lambda name: side[name].median()) + numbers), None)
        )

    def _note_start(self, relationship: Relationship, comparison: TimeComparison) -> None:
        override = format_override(f"related.{relationship.name}.time", [comparison.time, comparison.cutoff])
        self.notes.append(
            f"{relationship.name}: '{comparison.cutoff}' is not taken as a cutoff, since "
            f"{pd.Series(comparison.hidden_shares).min():.0%} or more of the side rows follow it in both train and "
            f"test. To hide them: {override}"
        )

    def _require_readable_times(self, relationship: Relationship) -> None:
        side_dates = self.sample.frame[self._list_dates(relationship, self.sample.columns)]
        main_dates = self.pairs.main.select_dtypes("datetime")
        if main_dates.shape[1]:
            columns = exclude_key_columns(self.sample.columns, relationship)
            require_readable_times(
                self.sample.frame, columns, main_dates, self.sample.table.files[0], relationship.name
            )
        elif side_dates.shape[1] and not relationship.is_lookup:
            columns = {
                name: column for name, column in self.data.columns.items() if name not in relationship.key.values()
            }
            require_readable_times(self.data.train, columns, side_dates, "The train file", relationship.name)

    def _infer_gap(self, relationship: Relationship, comparison: TimeComparison) -> float:
        time, cutoff, main = comparison.time, comparison.cutoff, self.pairs.main
        gap = 0.0
        if not relationship.is_lookup:
            is_forecast = self.data.time is not None
            gap = cutoffs.compute_horizon_gap(self.pairs.side[time], main[cutoff], self.pairs.train_count, is_forecast)
        if gap:
            self.notes.append(
                f"{relationship.name} ends before the test rows do, so each row sees only its rows from more than "
                f"{gap:g} {'days' if main[cutoff].dtype.kind == 'M' else 'periods'} earlier, as the last test row must."
            )
        is_zoned = f"{time}:local_hour" in self.pairs.side or f"{cutoff}:local_hour" in main
        if is_zoned and not relationship.is_lookup:
            inputs = self.sample.inputs
            if read_zone(self.sample.table, time, inputs) != read_zone(self.data.schema.tables[TRAIN], cutoff, inputs):
                gap += _ZONE_GAP
                self.notes.append(
                    f"{relationship.name}: the time zone of '{time}' or of '{cutoff}' is absent or ambiguous, so rows "
                    "from the 14 hours before a cutoff are hidden too. To use them, write offsets such as +05:30."
                )
        return gap
