"""`import` and `export`: exchange predictions with teammates."""

from pathlib import Path

import pandas as pd

from stackyard import console
from stackyard.ensemble.selection import select_inputs
from stackyard.errors import UserError
from stackyard.reporting import exchange
from stackyard.reporting.import_checks import check_imports
from stackyard.stages.session import Session


def run_import(session: Session) -> pd.DataFrame:
    context, settings = session.context, session.settings
    folds_path = session.resolve_path(settings.folds) if settings.folds else None
    if settings.file and (directory := session.resolve_path(settings.file)).is_dir():
        prefix = f"{settings.name}_" if settings.name else ""
        pairs = {prefix + name: pair for name, pair in exchange.find_file_pairs(directory).items()}
        folds_path = folds_path or next(directory.glob(exchange.FOLDS_FILE), None)
    elif settings.name and settings.test:
        paths = {"oof": settings.oof, "test": settings.test}
        pairs = {settings.name: {kind: session.resolve_path(path) for kind, path in paths.items() if path}}
    else:
        raise UserError(
            "import requires one pair of files, as in `stackyard import name=mate oof=a.csv test=b.csv`, "
            "or a directory of pairs: file=DIR."
        )
    for name, member in context.members.get_current().items():
        if name in pairs and member.recipe:
            raise UserError(
                f"'{name}' is already the name of a trained member. "
                "Add name=mate, which names a pair or prefixes the names in a directory."
            )
    # Every file is validated before any member is stored.
    imports = [exchange.read_member(context, name, pair, folds_path) for name, pair in pairs.items()]
    for member, predictions in imports:
        context.members.save_predictions(member, predictions)
        context.members.register_member(member, member.info)
    console.print_message(f"Imported {', '.join(pairs)}.")
    check_imports(context)
    return session.print_summary()


def run_export(session: Session) -> Path:
    context, settings = session.context, session.settings
    directory = session.resolve_output_path(settings.to) if settings.to else session.store.export_directory
    if settings.name:
        candidates = [context.members.get_by_name(settings.name)]
    else:
        candidates = list(context.members.get_current().values())
    members = list(select_inputs(context, session.selection, candidates, unscored=True).values())
    exchange.export_members(context, members, directory)
    console.print_message(
        f"Exported {len(members)} members and the folds to {session.get_display_path(directory)}", "bold green"
    )
    return directory
