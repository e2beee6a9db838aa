"""`repair`: computes missing or damaged fits and predictions again."""

import pandas as pd

from stackyard.errors import UserError
from stackyard.fitting.scheduler import record_failure, repair_predictions, repair_training
from stackyard.stages.session import Session


def run_repair(session: Session) -> pd.DataFrame:
    context = session.context
    members = {
        ancestor.key: ancestor
        for member in context.members.get_current().values()
        for ancestor in context.members.get_lineage(member)
    }
    for member in sorted(members.values(), key=lambda member: member.level):
        member_context = context.restore_columns(member.recipe)
        try:
            if member.is_fitted and member.is_listed:
                repair_training(member_context, member)
            repair_predictions(member_context, member)
        except UserError as error:
            record_failure(context, member.name, str(error))
    return session.print_summary()
