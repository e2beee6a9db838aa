"""Searches outward from the main table for the relationships of all side tables."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from stackyard.dataset.competition import Competition
from stackyard.dataset.related.keys import hash_parent_keys, hash_side_keys
from stackyard.dataset.related.lookups import Lookup
from stackyard.errors import UserError
from stackyard.inference.relationships.candidates import Candidate, KeyedRows, Strength, find_candidates
from stackyard.inference.relationships.choice import find_rivals, is_undecided, select_candidates
from stackyard.inference.relationships.evidence import ColumnMatch, match_columns
from stackyard.inference.relationships.pairs import RowPairs
from stackyard.inference.relationships.profiles import ColumnProfile, profile_columns
from stackyard.inference.relationships.samples import SideSample, list_key_columns
from stackyard.inference.relationships.screening import find_coverage_problem, find_forecast_problem, find_problem
from stackyard.inference.relationships.statements import Entry, Statements, convert_entry, format_choice
from stackyard.inference.relationships.timing import TimeInference, find_column
from stackyard.io.tables import match_name
from stackyard.schema.conversion import to_plain
from stackyard.schema.relationships import Cardinality, Relationship


@dataclass(eq=False)
class Parent:
    """The main table or a one-to-many table, with the columns of its look-ups so far."""

    name: str | None
    rows: KeyedRows
    pairs: RowPairs
    lineage: dict[str, frozenset[str]]  # for each column, the tables through which it was reached
    cutoff: str | None = None
    lookups: list["Link"] = field(default_factory=list)
    searched_columns: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Link:
    relationship: Relationship
    entry: Entry
    sample: SideSample
    pairs: RowPairs


def build_main_parent(data: Competition) -> Parent:
    main = pd.concat([data.train, data.test], ignore_index=True).drop(columns=data.unusable_columns)
    tables = {name: "" for name in list_key_columns(data.columns) if name in main}
    rows = KeyedRows(main, profile_columns(main, tables, len(main)), len(main), len(data.train))
    indices = np.arange(len(main))
    return Parent(None, rows, RowPairs(main, main, indices, indices, len(data.train)), dict.fromkeys(main, frozenset()))


class RelationshipSearch:
    """Attaches look-ups wherever they fit, and each one-to-many table to the parents nearest to the main table."""

    def __init__(self, data: Competition, root: Parent, samples: list[SideSample], statements: Statements) -> None:
        self.data = data
        self.root = root
        self.statements = statements
        self.samples = {sample.name: sample for sample in samples}
        self.pending = [entry for sample in samples for entry in statements.get_entries(sample.name)]
        self.parents = [root]
        self.relationships: list[Relationship] = []
        self.names: set[str] = set()
        self.reasons: dict[str, str] = {}  # by relationship or table
        self.visited_tables: set[str] = set()
        self.candidates: dict[tuple[SideSample, Parent, int], list[Candidate]] = {}

    def run(self) -> None:
        self._expand_parents(0)
        for entry in [entry for entry in self.pending if "key" not in entry]:
            if entry["table"] not in self.visited_tables:
                parent_count = len(self.parents)
                self._attach_weak_link(entry)
                self._attach_lookups(self.root)
                self._expand_parents(parent_count)
        for entry in self.pending:
            self._explain_unattached(convert_entry(entry))

    def _explain_unattached(self, relationship: Relationship) -> None:
        """Raise for a stated parent or key column that does not exist, unless its table was left out."""
        sources = [relationship.parent, *(name.partition(".")[0] for name in relationship.key.values())]
        parent = next((parent for parent in self.parents if parent.name == relationship.parent), None)
        if unused := [name for name in sources if name in self.reasons]:
            self.reasons[relationship.name] = f"{unused[0]} is not used."
        elif parent is None:
            raise UserError(
                f"The parent of {relationship.name} must be a one-to-many link; got {relationship.parent!r}. "
                "To join a look-up's column, use it in the key, as in 'key: {town: stores.town}'."
            )
        else:
            for name in relationship.key.values():
                find_column(name, parent.rows.frame)

    def _expand_parents(self, start: int) -> None:
        if start == 0:
            self._attach_lookups(self.root)
        while parents := self.parents[start:]:
            start = len(self.parents)
            visited_tables = set(self.visited_tables) if start > 1 else set()
            for parent in parents:
                for entry in list(self.pending):
                    if "key" in entry or entry["table"] not in visited_tables:
                        for link in self._find_links(entry, parent, set(parent.lineage), Cardinality.ONE_TO_MANY):
                            self._attach_one_to_many(link, parent)

    def _attach_lookups(self, parent: Parent) -> None:
        """Look-ups come first, since they may hold the keys and the dates that other tables need."""
        while new_columns := parent.lineage.keys() - parent.searched_columns:
            parent.searched_columns |= new_columns
            links = [
                link
                for entry in list(self.pending)
                for link in self._find_links(entry, parent, new_columns, Cardinality.LOOKUP)
            ]
            for link in links:
                self._attach_lookup(link, parent)

    def _attach_weak_link(self, entry: Entry) -> None:
        """Join a table that has no strong link on a time or an attribute, or else record the reason why not."""
        sample = self.samples[str(entry["table"])]
        parents = [parent for parent in self.parents if parent.name == entry.get("parent", parent.name)]
        for parent in parents:
            candidates = self._find_candidates(sample, parent)
            if undecided := [candidate for candidate in candidates if is_undecided(candidate)]:
                problem = "only the ranges of some integers agree, which may be chance"
                raise self._make_choice_error(sample, parent, undecided, problem)
        for parent in parents:
            candidates = self._find_candidates(sample, parent)
            if fallbacks := select_candidates([other for other in candidates if other.strength == Strength.FALLBACK]):
                for link in self._build_links(entry, parent, sample, fallbacks):
                    attach = self._attach_lookup if link.relationship.is_lookup else self._attach_one_to_many
                    attach(link, parent)
                return
        self.reasons[sample.name] = f"no key to it was found. Name one, as in 'related.{sample.name}.key=[COLUMN]'."
        for candidate in self._find_candidates(sample, self.root)[:1]:
            if candidate.matches[0].name_score > 1 and candidate.overlap > 0.9:
                pairs = self.root.pairs.pair_child_rows(sample.frame, candidate.key_relationship)
                reason = f"the evidence for this key is too weak: {format_choice(candidate.key_relationship)[2:]}"
                self.reasons[sample.name] = find_coverage_problem(pairs, is_key_stated=False) or reason

    def _find_candidates(self, sample: SideSample, parent: Parent) -> list[Candidate]:
        """Return the table's candidate keys, on the parent's columns that do not come from that table itself."""
        profiles = [profile for profile in parent.rows.profiles if sample.name not in parent.lineage[profile.name]]
        cache_key = (sample, parent, len(profiles))
        if cache_key not in self.candidates:
            self.candidates[cache_key] = find_candidates(
                sample.name, sample.rows, replace(parent.rows, profiles=profiles)
            )
        return self.candidates[cache_key]

    def _find_links(self, entry: Entry, parent: Parent, columns: set[str], cardinality: Cardinality) -> list[Link]:
        """Return the links of the kind `cardinality` that `entry` asks for, or allows, on the parent's `columns`."""
        sample = self.samples[str(entry["table"])]
        if entry.get("parent", None if "evidence" in entry else parent.name) != parent.name:
            return []
        if "key" in entry:
            candidates = self._build_stated_candidates(entry, sample, parent)
        else:
            candidates = self._find_candidates(sample, parent)
            candidates = select_candidates([other for other in candidates if other.strength == Strength.ACCEPTED])
            if rivals := find_rivals(candidates):
                raise self._make_choice_error(sample, parent, rivals, "several of its columns fit equally well")
        if candidates and "evidence" not in entry and _needs_whole_table(sample, candidates[0]):
            self.samples[sample.name] = sample.resample_by_key(
                candidates[0].key_relationship, candidates[0].parent_keys
            )
            return self._find_links(entry, parent, columns, cardinality)
        is_stated = "cardinality" in entry or "evidence" in entry
        candidates = [
            candidate
            for candidate in candidates
            if (convert_entry(entry) if is_stated else candidate).cardinality == cardinality
            and columns & set(candidate.key_relationship.key.values())
        ]
        if candidates and "key" in entry:
            self.pending.remove(entry)
        return self._build_links(entry, parent, sample, candidates)

    def _build_stated_candidates(self, entry: Entry, sample: SideSample, parent: Parent) -> list[Candidate]:
        matches = []
        for name, parent_name in convert_entry(entry).key.items():
            name = find_column(name, sample.frame)
            parent_column_name = match_name(parent_name, list(parent.rows.frame))
            if parent_column_name is None:
                return []
            column = ColumnProfile(name, sample.frame[name], sample.name, sample.rows.distinct_row_count)
            parent_column = ColumnProfile(
                parent_column_name, parent.rows.frame[parent_column_name], "", len(parent.rows.frame)
            )
            matches.append(
                match_columns(column, parent_column, is_stated=True) or ColumnMatch(column, parent_column, 0)
            )
        return [Candidate(sample.name, tuple(matches), sample.rows, parent.rows)]

    def _build_links(self, entry: Entry, parent: Parent, sample: SideSample, candidates: list[Candidate]) -> list[Link]:
        links = []
        for candidate in candidates:
            self.visited_tables.add(sample.name)
            name = self._choose_name(str(entry.get("name", sample.name)), candidate, candidates, parent)
            if self.statements.is_disabled(name):
                self.reasons[name] = "related= leaves it out."
                continue
            stated = self.statements.apply_overrides(entry, name)
            inferred = replace(candidate.key_relationship, cardinality=candidate.cardinality)
            evidence = "stated" if "key" in entry else "; ".join(match.evidence for match in candidate.matches)
            fields = {} if "evidence" in stated else to_plain(inferred) | {"evidence": evidence}
            relationship = convert_entry(fields | stated | {"name": name, "key": inferred.key, "parent": parent.name})
            pairs = replace(parent.pairs, side=parent.rows.frame, main=self.root.rows.frame)
            pairs = pairs.pair_child_rows(sample.frame, relationship)
            links.append(
                Link(relationship, stated, sample, replace(pairs, main_share=pairs.main_share * sample.key_share))
            )
        return links

    def _choose_name(self, name: str, candidate: Candidate, siblings: list[Candidate], parent: Parent) -> str:
        """Return `name`, followed by what tells this link from the table's other links."""
        key = candidate.key_relationship.key
        for names in (key.values(), key):
            others = [other.key_relationship.key for other in siblings if other is not candidate]
            if distinct := [
                column for column in names if any(column not in (*other, *other.values()) for other in others)
            ]:
                name += f"_{distinct[0]}"
                break
        if name in self.names:
            name += f"_{parent.name or next(iter(key.values()))}"
        name = re.sub(r"\W+", "_", name).strip("_")
        while name in self.names:
            name += "_2"
        self.names.add(name)
        return name

    def _accept_link(self, link: Link, cutoff: str | None) -> bool:
        """Complete the link's times, and test it. Return False if it is left out."""
        is_key_stated = "key" in link.entry
        notes: list[str] = []
        link.pairs = replace(link.pairs, main=self.root.rows.frame)
        reason = find_coverage_problem(link.pairs, is_key_stated)
        if reason is None:
            link.sample.require_readable()
            inference = TimeInference(self.data, link.sample, link.pairs, cutoff, notes)
            link.relationship = inference.complete_relationship(link.relationship, link.entry)
            reason = find_problem(link.relationship, link.pairs, self.data.y, is_key_stated)
        if self.data.time and link.entry.keys() == {"table"}:
            reason = reason or find_forecast_problem(link.relationship)
        if reason:
            self.reasons[link.relationship.name] = reason
            return False
        self.relationships.append(link.relationship)
        self.data.notes += notes
        return True

    def _attach_lookup(self, link: Link, parent: Parent) -> None:
        if parent is not self.root and parent not in self.parents:
            parent.lookups.append(link)  # It is tested once its parent's cutoff is known.
        elif not self._accept_link(link, parent.cutoff):
            return
        relationship, sample = link.relationship, link.sample
        lookup = Lookup(relationship, sample.table, [(0, sample.frame)])
        joined = lookup.join_columns(parent.rows.frame, parent is self.root).add_prefix(f"{relationship.name}.")
        frame = pd.concat([parent.rows.frame, joined], axis=1)
        tables = {f"{relationship.name}.{name}": sample.name for name in list_key_columns(lookup.columns)}
        profiles = parent.rows.profiles + profile_columns(frame, tables, len(frame))
        parent.rows = replace(parent.rows, frame=frame, profiles=profiles)
        lineage = frozenset({sample.name}).union(*(parent.lineage[name] for name in relationship.key.values()))
        parent.lineage |= dict.fromkeys(joined, lineage)
        if parent is self.root:
            self._handle_repeated_keys(link)

    def _handle_repeated_keys(self, link: Link) -> None:
        """Count the rows that a look-up skips. If they affect more than a few main rows, aggregate all rows too."""
        relationship, rows = link.relationship, link.sample.frame.drop_duplicates()
        keys = pd.Index(hash_side_keys(rows, relationship))
        repeated = keys[keys.duplicated() & (keys > 0)]
        if not len(repeated):
            return
        note = f"{relationship.name}: {len(repeated):,} rows repeat a key with other values; one row per key is joined."
        affected_share = pd.Index(hash_parent_keys(self.root.rows.frame, relationship)).isin(repeated).mean()
        if affected_share > 0.002 and not {"cardinality", "evidence"} & link.entry.keys():
            name = f"{relationship.name}_all"
            self.pending.append(
                {"table": relationship.table, "name": name, "key": relationship.key, "cardinality": "one_to_many"}
            )
            note += f" All rows are aggregated as {name}."
        self.data.notes.append(note)

    def _attach_one_to_many(self, link: Link, parent: Parent) -> None:
        relationship, sample = link.relationship, link.sample
        lineage = frozenset({sample.name}).union(*(parent.lineage[name] for name in relationship.key.values()))
        profiles = [
            profile
            for profile in sample.rows.profiles
            if profile.name not in relationship.key or len(relationship.key) > 1
        ]
        child = Parent(
            relationship.name, replace(sample.rows, profiles=profiles), link.pairs, dict.fromkeys(sample.frame, lineage)
        )
        self._attach_lookups(child)
        link.pairs = replace(link.pairs, side=child.rows.frame)
        if not self._accept_link(link, parent.cutoff):
            self.reasons |= {lookup.relationship.name: f"{child.name} is not used." for lookup in child.lookups}
            return
        child.cutoff = link.relationship.cutoff or parent.cutoff
        child.pairs = link.pairs.filter_visible(link.relationship)
        self.parents.append(child)
        for lookup in child.lookups:
            self._accept_nested_lookup(lookup, child)

    def _accept_nested_lookup(self, link: Link, parent: Parent) -> None:
        """Add a look-up of a one-to-many table, which was tested with that table."""
        relationship = link.relationship
        link.sample.require_readable()
        if parent.cutoff:
            pairs = replace(parent.pairs, side=parent.rows.frame).pair_child_rows(link.sample.frame, relationship)
            inference = TimeInference(self.data, link.sample, pairs, parent.cutoff, self.data.notes)
            relationship = inference.complete_relationship(relationship, link.entry)
        self.relationships.append(relationship)

    def _make_choice_error(
        self, sample: SideSample, parent: Parent, candidates: list[Candidate], problem: str
    ) -> UserError:
        choices = [format_choice(replace(candidate.key_relationship, parent=parent.name)) for candidate in candidates]
        return UserError(
            f"The key of the side table {sample.name} is uncertain: {problem}.\n"
            "List each link that is real under `relationships:` in a file, and pass that as schema=FILE:\n"
            + "".join(f"{choice}\n" for choice in choices)
            + f"Or leave the table out: related.{sample.name}=none"
        )


def _needs_whole_table(sample: SideSample, candidate: Candidate) -> bool:
    """Return whether the table's first batch may mislead about the key's uniqueness, its coverage or its times."""
    if sample.is_resampled or sample.is_small:
        return False
    positions = pd.Series(np.arange(len(sample.frame)), sample.frame.index)
    times = [profile.values for profile in sample.rows.profiles if profile.is_time]
    is_sorted_by_time = any(not abs(values.rank().corr(positions)) < 0.5 for values in times if values.nunique() > 1)
    has_constant_time = any(values.nunique() == 1 for values in times)
    return candidate.is_lookup or not candidate.is_balanced or is_sorted_by_time or has_constant_time
