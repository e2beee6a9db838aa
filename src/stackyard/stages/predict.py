"""`predict` and `importance`: run the stored models on other rows."""

import pandas as pd

from stackyard import console
from stackyard.dataset.forms import build_form_for_rows
from stackyard.dataset.new_rows import is_test_table, read_new_file, read_new_rows
from stackyard.errors import UserError
from stackyard.fitting.permutation import compute_permutation_importance
from stackyard.fitting.predicting import predict_rows
from stackyard.inference.files import find_input_file
from stackyard.io.tables import convert_frame_to_table
from stackyard.members.leaderboard import get_decision
from stackyard.stages.bundles import open_bundle
from stackyard.stages.session import Session
from stackyard.stages.submit import get_submitted_member
from stackyard.store.atomic import write_bytes


def run_predict(session: Session, frame: pd.DataFrame | None = None) -> pd.DataFrame:
    """Predict the rows of `frame` or of file=, in their order. The test file itself gives the submission."""
    settings = session.settings
    if frame is None and not (settings.file and session.resolve_path(settings.file).is_file()):
        problem = f"There is no file {settings.file}. " if settings.file else ""
        raise UserError(f"{problem}Name the new rows: `stackyard predict file=new.csv to=predictions.csv`.")
    if settings.bundle:
        context, member, decision = open_bundle(session)
    else:
        context, member = session.context, get_submitted_member(session)
        decision = get_decision(context, member)
    data, notes = context.data, list[str]()
    if frame is None:
        table = read_new_file(session.resolve_path(str(settings.file)), data.schema)
    else:
        table = convert_frame_to_table(frame)
    rows = read_new_rows(table, data, context.drop, notes)
    form = data.form
    if frame is not None or not is_test_table(table, rows, data):
        form = build_form_for_rows(form, table, data.schema.submission)
    if data.related:
        extra_files = [find_input_file(context.input_directory, name) for name in settings.side]
        rows = data.related.add_side_columns(rows, extra_files, session.store.scratch_directory)
    for note in (*table.notes, *notes):
        console.print_message(note)
    answers = form.fill_submission(context.scorer.decider, predict_rows(context, member, rows), decision)
    if settings.to or frame is None:
        path = session.resolve_output_path(settings.to) if settings.to else session.store.predicted_path
        write_bytes(path, form.serialize(answers))
        console.print_message(
            f"Predicted {len(answers):,} rows with {member.name}: {session.get_display_path(path)}", "bold green"
        )
    return answers


def run_importance(session: Session) -> pd.DataFrame:
    member = get_submitted_member(session)
    table = compute_permutation_importance(session.context, member)
    console.print_message(f"With each column shuffled, the {session.context.metric.loss} loss of {member.name}:")
    console.print_table(["column", *table], table.head(40).reset_index().to_numpy().tolist())
    return table
