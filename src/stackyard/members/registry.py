"""Members are stored recipes with their predictions. A name has versions, of which one is current."""

import re
import time
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from stackyard import console
from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import UserError, make_unknown_error
from stackyard.members.dataset_version import DatasetVersion
from stackyard.members.kinds import Origin
from stackyard.members.recipe import Recipe
from stackyard.store.store import Store

SUSPECT = "too good to be true"
MISMATCHED = "test file unlike its OOF file"
SAW_TEST_LABELS = "trained on test rows"
OTHER_FOLDS = "other folds"
EXCLUDING_FLAGS = (SUSPECT, MISMATCHED, SAW_TEST_LABELS, OTHER_FOLDS)
"""A member with one of these flags is stacked or submitted only when it is requested by name."""


class DamagedError(UserError):
    def __init__(self, member: "Member", what: str) -> None:
        remedy = "Run `stackyard repair`." if member.is_fitted else "Import or blend it again."
        super().__init__(f"The stored {what} of {member.name} are missing or damaged. {remedy}")


@dataclass(frozen=True)
class MemberInfo:
    name: str
    origin: str  # an `Origin`
    overrides: str = ""
    flags: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # the names under which a stacker selected its inputs

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w([\w.+-]{0,98}[\w+-])?", self.name, re.ASCII):
            raise UserError(
                f"'{self.name}' cannot name a member, because the name is also that of a directory. "
                "Use up to 100 letters, digits and _ . + -, starting with a letter."
            )


@dataclass(frozen=True)
class Member:
    info: MemberInfo
    key: str
    level: int
    first_fold: int  # the first fold that it scores: under time folds, each level scores fewer
    recipe: Recipe | None  # None for imported predictions
    fit_key: str = ""
    matrix_key: str = ""
    margin_key: str = ""
    bags: int = 1
    seconds: float = 0.0
    scored: bool = True  # False for an imported test file without OOF predictions, and for blends of one
    registered: float = 0.0  # a Unix time
    dataset_key: str | None = None  # the `DatasetVersion.key` at registration
    schema_key: str = ""  # in `store.schemas`
    is_listed: bool = True  # False if it is stored only for the submissions and stackers that refer to it

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def excluding_flags(self) -> list[str]:
        return [flag for flag in self.info.flags if flag in EXCLUDING_FLAGS]

    @property
    def inputs(self) -> list[str]:
        return self.recipe.inputs if self.recipe else []

    @property
    def is_fitted(self) -> bool:
        return bool(self.fit_key)

    @property
    def model_keys(self) -> list[str]:
        """The prefixes of the keys of its fits, models and pipelines."""
        if self.info.origin == Origin.INTERIM:
            return [self.key]
        return [key for key in (self.fit_key, self.matrix_key, self.margin_key) if key]

    @property
    def record_key(self) -> str:
        return f"{self.name}@{self.key}"

    def to_record(self) -> Spec:
        return vars(self) | {"info": vars(self.info), "recipe": self.recipe and self.recipe.to_record()}

    @classmethod
    def from_record(cls, record: Spec) -> "Member":
        recipe = record["recipe"] and Recipe.from_record(record["recipe"])
        parts: Spec = {"info": MemberInfo(**record["info"]), "recipe": recipe}
        return cls(**record | parts)


@dataclass(frozen=True)
class Predictions:
    oof: Array  # repeats × rows × outputs, NaN where no fold scored the row
    test: Array

    @property
    def mean_oof(self) -> Array:
        if len(self.oof) == 1:
            return self.oof[0]
        return np.asarray(self.oof.mean(axis=0))


class MemberRegistry:
    """The members made on one main table and one set of folds."""

    def __init__(self, store: Store, context_key: str, dataset: DatasetVersion | None = None) -> None:
        self.store, self.records, self.dataset = store, store.get_members(context_key), dataset
        self._cache: dict[tuple[str, int, int], Member | None] = {}

    def list_stored(self) -> list[Member]:
        """Return every version of every name, including the unlisted ones, newest first."""
        members = []
        for record_key in self.records.list_keys("*@"):
            try:
                status = self.records.get_path(record_key).stat()
            except FileNotFoundError:  # Another command has just renamed it.
                continue
            cache_key = record_key, status.st_mtime_ns, status.st_ino
            if cache_key not in self._cache:
                self._cache[cache_key] = self._read_member(record_key)
            members.append(self._cache[cache_key])
        return sorted(filter(None, members), key=lambda member: -member.registered)

    def _read_member(self, record_key: str) -> Member | None:
        if record := self.records.read(record_key):
            return Member.from_record(record)
        name, key = record_key.split("@")
        arrays = self.store.predictions.read(key)  # It holds a second copy of the record.
        if arrays is None:
            return None
        member = Member.from_record(arrays["record"])
        member = replace(member, info=replace(member.info, name=name))
        self.write_member(member)
        return member

    def list_versions(self) -> list[Member]:
        """Return the listed versions of every name: first those made on today's dataset, and newest first."""
        dataset_key = self.dataset and self.dataset.key
        listed = [member for member in self.list_stored() if member.is_listed]
        return sorted(listed, key=lambda member: member.dataset_key != dataset_key)

    def get_current(self) -> dict[str, Member]:
        return dict(sorted({member.name: member for member in reversed(self.list_versions())}.items()))

    def get_by_name(self, name: str) -> Member:
        """`name@1` is the version before the current one."""
        base_name, _, age = name.partition("@")
        versions = [member for member in self.list_versions() if member.name == base_name]
        if not versions:
            raise make_unknown_error("member", name, self.get_current())
        if age and not (age.isdigit() and int(age) < len(versions)):
            choices = [base_name, *(f"{base_name}@{index}" for index in range(1, len(versions)))]
            raise make_unknown_error("version", name, choices)
        return versions[int(age or 0)]

    def index_by_key(self) -> dict[str, Member]:
        """Return every stored member by key. Of several with one key, a listed one is preferred, then the newest."""
        members = sorted(self.list_stored(), key=lambda member: (member.is_listed, member.registered))
        return {member.key: member for member in members}

    def find_by_key(self, key: str) -> Member | None:
        return self.index_by_key().get(key)

    def get_by_key(self, key: str) -> Member:
        if member := self.find_by_key(key):
            return member
        raise UserError(
            f"A member that the ensemble needs ({key}) is gone from {self.store.root}. Train and stack again."
        )

    def get_by_keys(self, keys: list[str]) -> list[Member]:
        if not keys:
            return []
        members = self.index_by_key()
        return [members.get(key) or self.get_by_key(key) for key in keys]

    def get_lineage(self, member: Member) -> list[Member]:
        """Return `member` and its inputs at any depth, lowest level first."""
        members = self.index_by_key() | {member.key: member}
        lineage = [members.get(key) or self.get_by_key(key) for key in collect_dependency_keys([member.key], members)]
        return sorted(lineage, key=lambda ancestor: (ancestor.level, ancestor.name))

    def save_predictions(self, member: Member, predictions: Predictions) -> None:
        record = self._stamp_member(member, time.time()).to_record()
        self.store.predictions.write(member.key, record, oof=predictions.oof, test=predictions.test)

    def load_predictions(self, key: str) -> Predictions | None:
        arrays = self.store.predictions.read(key)
        return Predictions(arrays["oof"], arrays["test"]) if arrays else None

    def get_predictions(self, member: Member) -> Predictions:
        if predictions := self.load_predictions(member.key):
            return predictions
        raise DamagedError(member, "predictions")

    def has_predictions(self, member: Member) -> bool:
        """Check the archive's directory only, since reading the predictions of many members is slow."""
        return zipfile.is_zipfile(self.store.predictions.get_path(member.key))

    def register_member(self, member: Member, info: MemberInfo) -> Member:
        """Make `member` the current version of `info.name`."""
        previous = self.get_current().get(info.name)
        if previous and (previous.key, previous.info) == (member.key, info):
            return previous
        if previous and previous.key != member.key and not member.inputs and info.origin != Origin.RUN:
            console.print_message(f"Replaced {info.name}. Its earlier version is kept as {info.name}@1.")
        registered = time.time()
        if previous:  # The clock may have been set back.
            registered = max(registered, previous.registered + 1e-3)
        member = self._stamp_member(replace(member, info=info, is_listed=True), registered)
        self.write_member(member)
        return member

    def _stamp_member(self, member: Member, registered: float) -> Member:
        if self.dataset is None:
            return replace(member, registered=registered)
        return replace(member, registered=registered, dataset_key=self.dataset.key, schema_key=self.dataset.save())

    def write_member(self, member: Member) -> None:
        self.records.write(member.record_key, member.to_record())

    def remove_version(self, member: Member) -> None:
        self.records.remove(member.record_key)


def collect_dependency_keys(keys: Iterable[str], members: dict[str, Member]) -> set[str]:
    """Return `keys` and the keys of their inputs at any depth. `members` is indexed by key."""
    collected, pending = set[str](), list(keys)
    while pending:
        key = pending.pop()
        if key not in collected and key in members:
            pending += members[key].inputs
        collected.add(key)
    return collected


def find_changed_input(member: Member, current: dict[str, Member]) -> str | None:
    """Return the name of an input of `member` that is not in `current` as it was stacked, or is itself out of date."""
    for name, key in zip(member.info.inputs, member.inputs, strict=True):
        if "@" in name:  # An earlier version was requested on purpose.
            continue
        if name not in current or current[name].key != key or find_changed_input(current[name], current):
            return name
    return None
