"""Stores each submission with its members, its CV score and the user's note."""

import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import pandas as pd

from stackyard.errors import UserError, make_unknown_error
from stackyard.members.context import Context
from stackyard.members.leaderboard import get_decision, get_score
from stackyard.members.registry import DamagedError, Member
from stackyard.store.atomic import write_bytes
from stackyard.store.store import Store
from stackyard.validation.scoring import Score

_TABLE_COLUMNS = ["number", "time", "name", "metric", "cv", "public", "note", "members"]


class Submission(TypedDict, total=False):
    number: int
    time: str
    name: str
    key: str  # of the member
    context: str  # the key of the data and folds
    metric: str
    check: int  # the CRC-32 of the file
    cv: float | None
    public: float | None
    note: str
    members: list[str]
    why: str  # the reason why the member was selected
    written: float  # the Unix time at which it was last written to submission.csv


def serialize_csv(frame: pd.DataFrame) -> bytes:
    return bytes(frame.to_csv(index=False, lineterminator="\n").encode())


class Submissions:
    def __init__(self, store: Store) -> None:
        self.store = store

    def list_records(self) -> list[Submission]:
        return list(filter(None, map(self.store.submissions.read, self.store.submissions.list_keys())))

    def build_table(self, context: Context) -> pd.DataFrame:
        records = [self.refresh_score(context, record) for record in self.list_records()]
        table = pd.DataFrame(records, columns=_TABLE_COLUMNS)
        return table.astype({"cv": float, "public": float}).set_index("number")

    @staticmethod
    def refresh_score(context: Context, record: Submission) -> Submission:
        """Return `record` with the leaderboard's CV score, which changes when a new level scores fewer time folds."""
        score = find_current_score(context, record)
        return record | {"cv": score.overall} if score else record

    def get_by_number(self, number: int) -> Submission:
        records = {record["number"]: record for record in self.list_records()}
        if number not in records:
            raise make_unknown_error("submission", number, map(str, records))
        return records[number]

    def get_latest(self, context_key: str) -> Submission | None:
        """Return the submission that was last written on the data and folds of `context_key`."""
        records = [record for record in self.list_records() if record["context"] == context_key]
        return max(records, key=lambda record: record["written"], default=None)

    def get_file(self, record: Submission) -> Path:
        return self.store.get_submission_copy_path(record["number"], record["name"])

    def read_content(self, context: Context, record: Submission) -> bytes:
        """Return the stored file of `record`. A missing or damaged one is written again from the member."""
        path = self.get_file(record)
        if path.exists() and zlib.crc32(content := path.read_bytes()) == record["check"]:
            return content
        self.store.report_damage(path)
        if record["context"] != context.key or record["metric"] != context.metric.name:
            raise UserError(
                f"Submission {record['number']} was made on other data, folds or metric. "
                "Go back to those to make it again."
            )
        content = _serialize_submission(context, context.members.get_by_key(record["key"]))
        write_bytes(path, content)
        return content

    def update_record(
        self, record: Submission, note: str | None = None, public: float | None = None, written: float | None = None
    ) -> Submission:
        """Store `record` with the values that are not None. A `note` is appended to the earlier ones."""
        record = record.copy()
        if note and f"; {note}; " not in f"; {record['note']}; ":
            record["note"] = "; ".join(filter(None, [record["note"], str(note)]))
        if public is not None:
            record["public"] = public
        if written is not None:
            record["written"] = written
        self.store.submissions.write(f"{record['number']:04}", record)
        return record

    def create_submission(self, context: Context, member: Member, reason: str) -> tuple[Submission, bytes]:
        """Store the submission of `member`, and return its record and file. An identical one is stored only once."""
        content = _serialize_submission(context, member)
        identity = Submission(
            context=context.key, key=member.key, metric=context.metric.name, check=zlib.crc32(content)
        )
        with self.store.get_lock("submissions"):
            record = next((record for record in self.list_records() if record | identity == record), None)
            if record is None:
                record = identity | Submission(
                    number=self.store.get_next_submission_number(),
                    time=time.strftime("%Y-%m-%d %H:%M:%S"),
                    name=member.name,
                    cv=get_score(context, member).overall if member.scored else None,
                    public=None,
                    note="",
                    members=[ancestor.name for ancestor in context.members.get_lineage(member)],
                )
            record = self.update_record(record | {"why": reason}, written=time.time())
            write_bytes(self.get_file(record), content)
        return record, content


def find_current_score(context: Context, record: Submission) -> Score | None:
    """Return the score of the member of `record`, or None if it was made on other data, folds or metric."""
    member = context.members.find_by_key(record["key"])
    if member and member.scored and record["metric"] == context.metric.name:
        with suppress(DamagedError):
            return get_score(context, member)
    return None


def _serialize_submission(context: Context, member: Member) -> bytes:
    predictions, decision = context.members.get_predictions(member).test, get_decision(context, member)
    form = context.data.form
    return form.serialize(form.fill_submission(context.scorer.decider, predictions, decision))
