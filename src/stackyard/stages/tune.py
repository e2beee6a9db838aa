"""`tune`: an Optuna study of one member, whose best trials become members."""

from dataclasses import replace

import pandas as pd

from stackyard.errors import UserError
from stackyard.members.kinds import Origin
from stackyard.stages.session import Session
from stackyard.stages.stack import build_single_stacker
from stackyard.stages.studies import run_study
from stackyard.stages.train import build_single_member


def run_tune(session: Session) -> pd.DataFrame:
    settings = session.settings
    if not (settings.model or settings.stack):
        raise UserError(
            f"Name what to tune: model=NAME ({', '.join(session.catalog.list_choices('model'))}) or stack=NAME."
        )
    is_stacker = settings.stack or settings.level or (settings.members and settings.tune.objective == "member")
    info, recipe = (build_single_stacker if is_stacker else build_single_member)(session, Origin.TUNE)
    if not settings.name:
        base, separator, overrides = info.name.partition("-")
        suffix = "_tuned_for_stack" if settings.tune.objective == "stack" else "_tuned"
        info = replace(info, name=f"{base}{suffix}{separator}{overrides}")
    run_study(session, info, recipe)
    return session.print_summary()
