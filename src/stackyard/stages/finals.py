"""`finals`: writes the two submissions to select."""

import pandas as pd

from stackyard import console
from stackyard.reporting.analysis.finals import final_pair
from stackyard.reporting.submissions import Submissions
from stackyard.stages.session import Session
from stackyard.stages.submit import require_test
from stackyard.store.atomic import write_bytes

# The best member is written last, so that it is the latest submission.
_REASONS = {2: "it most improves the expected better score of the two", 1: "it has the best CV score"}


def run_finals(session: Session) -> pd.DataFrame:
    context, public_share = session.context, session.settings.public_share
    require_test(context)
    table = final_pair(context, public_share)
    console.print_table(["member", *table], table.reset_index().to_numpy().tolist())
    for number, reason in _REASONS.items():
        member = context.members.get_by_name(table.index[number - 1])
        record, content = Submissions(session.store).create_submission(context, member, reason)
        path = session.store.get_final_path(number)
        write_bytes(path, content)
        console.print_message(
            f"{session.get_display_path(path)} is {record['name']}, submission {record['number']}: {reason}.",
            "bold green",
        )
    console.print_message(
        f"On a public leaderboard of {public_share:.0%} of the test rows, a score moves by "
        f"±{table.attrs['score noise']:.2g} by chance, and a gap of up to {table['public noise'].iloc[1]:.2g} "
        "between these two is only noise."
    )
    return table
