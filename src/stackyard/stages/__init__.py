"""The table of stages. Each stage is a short function of a `Session`."""

from collections.abc import Iterable
from typing import NamedTuple

from stackyard.errors import UserError


class Stage(NamedTuple):
    module: str  # in this package, with the function `run_STAGE`; empty for a stage that opens no competition
    purpose: str
    keys: str = ""  # the top-level settings that it uses; one that no stage lists, such as `metric`, is for all
    starts_workers: bool = False  # whether the workers start while the data is being read


_MEMBER_KEYS = (
    "name model features bag seed keep_id filter transform postprocess extra refit pseudo pseudo_soft "
    "pseudo_threshold pseudo_weight"
)
_SELECTION_KEYS = "members exclude best"
_STACK_KEYS = f"{_MEMBER_KEYS} {_SELECTION_KEYS} stack passthrough"

STAGES = {
    "run": Stage(
        "run",
        "the main job: train the portfolio, stack, blend and submit",
        f"{_STACK_KEYS} portfolio budget tune blend levels to note",
        starts_workers=True,
    ),
    "inspect": Stage("inspect", "print how input/ is read, and warn of leaks and drift"),
    "train": Stage(
        "train",
        "train one member (model=NAME), or else the portfolio",
        f"{_MEMBER_KEYS} portfolio budget trial against",
        starts_workers=True,
    ),
    "tune": Stage(
        "tune",
        "run an Optuna study of one member; its best trials become members",
        f"{_STACK_KEYS} level tune budget",
        starts_workers=True,
    ),
    "stack": Stage("stack", "train a stacker on the current members", f"{_STACK_KEYS} level retrain"),
    "blend": Stage("stack", "blend the top level", f"{_SELECTION_KEYS} blend level name postprocess"),
    "submit": Stage(
        "submit",
        "write the submission from the top of the ensemble, or from name=",
        "name to note submission public postprocess",
    ),
    "finals": Stage("finals", "write the two submissions to pick for the private leaderboard", "public_share"),
    "importance": Stage("predict", "measure permutation importance, of the ensemble or of name=", "name"),
    "bundle": Stage("bundles", "write the ensemble to one file, for predict on another machine", "name to"),
    "report": Stage("inspect", "write report.html", "to"),
    "predict": Stage(
        "predict",
        "run the submitted ensemble on new rows: file=new.csv to=predictions.csv",
        "file to name side bundle checksum",
    ),
    "import": Stage(
        "exchange",
        "make a teammate's predictions a member: name=mate oof=a.csv test=b.csv",
        "name oof test folds file",
    ),
    "export": Stage("exchange", "write predictions and folds for teammates", f"{_SELECTION_KEYS} name to"),
    "adversarial": Stage("inspect", "compare train with test: the AUC, and the columns that differ"),
    "diff": Stage("diff", "print what differs between two members: name=A against=B", "name against"),
    "remove": Stage("manage", "take members off the leaderboard: name=NAME, or a pattern", "name"),
    "rename": Stage("manage", "change a member's name: name=OLD to=NEW", "name to"),
    "clean": Stage("clean", "list the stored files that nothing uses, and remove them once confirmed", "confirm"),
    "repair": Stage("repair", "compute missing or damaged fits and predictions again"),
    "init": Stage("", "create a competition directory here, or at to=DIR", "to"),
    "demo": Stage("", "run on a data set that ships with scikit-learn, in demo/"),
}


def check_stage_keys(stage: str, keys: Iterable[str]) -> None:
    """Raise a UserError if one of `keys`, such as `bag.count`, is a setting that only other stages use."""
    for key in keys:
        section = key.partition(".")[0]
        users = [name for name, other in STAGES.items() if section in other.keys.split()]
        if users and stage not in users:
            stage_keys = ", ".join(sorted(STAGES[stage].keys.split())) or "no settings of its own"
            raise UserError(
                f"{stage} does not use {key}=, which is for {', '.join(users)}.\n{stage} takes: {stage_keys}."
            )
