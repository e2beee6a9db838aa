"""`submit`: writes the test predictions of one member in the sample submission's format."""

import time
from dataclasses import replace
from pathlib import Path

from stackyard import console
from stackyard.config.settings import MemberOptions
from stackyard.ensemble.selection import select_submission_member
from stackyard.errors import UserError
from stackyard.fitting.training import Training, compute_member_key
from stackyard.members.context import Context
from stackyard.members.eligibility import find_exclusion, find_exclusions, require_eligible
from stackyard.members.fits import load_stored_fits
from stackyard.members.kinds import Origin
from stackyard.members.registry import Member
from stackyard.reporting.submissions import Submission, Submissions, find_current_score
from stackyard.reporting.views import refresh_views
from stackyard.stages.session import Session
from stackyard.store.atomic import write_bytes


def run_submit(session: Session) -> Path:
    context, settings, submissions = session.context, session.settings, Submissions(session.store)
    refresh_views(context)
    if settings.submission is None and settings.public is None:
        return write_submission(session, *_select_member(session))
    latest = submissions.get_latest(context.key)
    record = submissions.get_by_number(settings.submission or (latest["number"] if latest else 1))
    record = submissions.update_record(record, note=settings.note, public=settings.public)
    if settings.public is not None and not settings.to:
        console.print_message(
            f"Recorded the public score {settings.public} for submission {record['number']} ({record['name']})."
        )
        return submissions.get_file(record)
    content = submissions.read_content(context, record)
    return _write_file(session, submissions.update_record(record, written=time.time()), content)


def _select_member(session: Session) -> tuple[Member, str]:
    """Return the member that name= names, or else the best eligible one, and the reason."""
    context, name = session.context, session.settings.name
    if name:
        member = require_eligible(context, context.members.get_by_name(name))
        if exclusion := find_exclusion(context, member):
            console.print_warning(f"{name} {exclusion.reason}. It is taken because name= names it.")
        return member, "it was asked for by name"
    members = [member for member in context.members.get_current().values() if member.info.origin != Origin.SUBMIT]
    member, reason = select_submission_member(context, members)
    for other, exclusion in zip(members, find_exclusions(context, members), strict=True):
        if exclusion:
            console.print_warning(f"{other.name} {exclusion.reason}. It is passed over. {exclusion.remedy}")
    return _find_postprocessed_copy(session, member) or member, reason


def _find_postprocessed_copy(session: Session, member: Member) -> Member | None:
    """Return the member of the latest submission if it is `member` with a postprocess, unless postprocess= is given."""
    latest = Submissions(session.store).get_latest(session.context.key)
    if latest is None or session.overrides.has_key("postprocess"):
        return None
    submitted = session.context.members.find_by_key(latest["key"])
    if submitted is None or not submitted.is_listed or submitted.info.origin != Origin.SUBMIT:
        return None
    return submitted if submitted.fit_key == member.fit_key else None


def _add_postprocess(session: Session, member: Member) -> Member:
    """Return the same fits with the command's postprocess, as a separate member so that it has a CV score."""
    context, code = session.context, session.builder.make_code_reader()
    builder = session.builder.with_options(MemberOptions(postprocess=session.settings.postprocess))
    postprocess = builder.resolve_postprocess(code)
    if postprocess is None or (member.recipe and member.recipe.postprocess == postprocess):
        return member
    if member.recipe is None or not member.is_fitted:
        raise UserError(f"{member.name} has no fits to postprocess. Add postprocess= to `stackyard blend` instead.")
    load_stored_fits(context, member)  # It raises DamagedError if a fit is missing.
    recipe = replace(member.recipe, postprocess=postprocess, sources=member.recipe.sources | code.sources)
    name = f"{member.name.removesuffix('-postprocessed')[:85]}-postprocessed"
    key = compute_member_key(context, member.fit_key, recipe)
    copy = replace(member, info=replace(member.info, name=name, origin=Origin.SUBMIT), recipe=recipe, key=key)
    copy = Training(context, copy).collect_fits().register_member()
    refresh_views(context)
    return copy


def require_test(context: Context) -> None:
    if not context.data.has_test:
        raise UserError("There is no test file to submit for. `stackyard predict file=FILE` takes new rows.")


def write_submission(session: Session, member: Member, reason: str) -> Path:
    require_test(session.context)
    submissions, member = Submissions(session.store), _add_postprocess(session, member)
    record, content = submissions.create_submission(session.context, member, reason)
    record = submissions.update_record(record, note=session.settings.note)
    return _write_file(
        session, record | {"name": member.name}, content
    )  # The record keeps a renamed member's old name.


def _write_file(session: Session, record: Submission, content: bytes) -> Path:
    path = session.submission_path
    write_bytes(path, content)
    console.print_message(f"Took {record['name']}{_format_score(session.context, record)}: {record['why']}.")
    console.print_message(f"Submission {record['number']}: {session.get_display_path(path)}", "bold green")
    return path


def _format_score(context: Context, record: Submission) -> str:
    if score := find_current_score(context, record):
        return f" (CV {record['metric']} {score.overall:.6g}{context.folds.describe_score_range(score.per_fold)})"
    if record["cv"] is None:
        return ""
    return f" (CV {record['metric']} {record['cv']:.6g})"


def get_submitted_member(session: Session) -> Member:
    """Return the member that name= names, or that of the latest submission, or the one that `submit` would take."""
    from stackyard.migrations.format_1_models import convert_models  # It imports SciPy, which `submit` does not need.

    context = session.context
    latest = Submissions(session.store).get_latest(context.key)
    if latest and not session.settings.name:
        member = require_eligible(context, context.members.get_by_key(latest["key"]))
    else:
        member, _ = _select_member(session)
    convert_models(context, member)
    return member
