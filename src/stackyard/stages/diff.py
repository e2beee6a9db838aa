"""`diff`: print what differs between two members."""

import pandas as pd

from stackyard import console
from stackyard.errors import UserError
from stackyard.reporting.differences import build_difference_table
from stackyard.stages.session import Session


def run_diff(session: Session) -> pd.DataFrame:
    name, other_name = session.settings.name, session.settings.against
    if not name or not other_name:
        raise UserError("diff needs two members, as in `stackyard diff name=lightgbm-crosses against=lightgbm`.")
    table = build_difference_table(session.context, [name, other_name])
    if table.empty:
        console.print_message(f"{name} and {other_name} have the same settings and schema.")
    else:
        console.print_table(["setting", *table], list(table.itertuples()))
    return table
