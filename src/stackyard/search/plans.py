"""The members that a budget was spent on. A rerun fits nothing, and a larger budget continues from a smaller one."""

from dataclasses import dataclass, field

from stackyard.members.recipe import Recipe
from stackyard.members.registry import MemberInfo
from stackyard.store.repositories import RecordRepository

type PlanEntries = dict[str, tuple[MemberInfo, Recipe]]


@dataclass
class Plan:
    members: PlanEntries = field(default_factory=dict)
    started: PlanEntries = field(default_factory=dict)  # unfinished when the plan was written
    finished: bool = False
    proposals: int = 0  # the number that the search has made


def save_plan(repository: RecordRepository, budget: float, plan: Plan) -> None:
    entries = {
        key: [[vars(info), recipe.to_record()] for info, recipe in getattr(plan, key).values()]
        for key in ("members", "started")
    }
    repository.write(f"{budget:g}", entries | {"finished": plan.finished, "proposals": plan.proposals})


def load_plan(repository: RecordRepository, budget: float) -> Plan:
    """Return the plan for `budget`, or else that of the largest smaller budget, marked as unfinished."""
    budget_key = f"{budget:g}"
    for key in sorted(repository.list_keys(), key=float, reverse=True):
        if float(key) <= float(budget_key) and (record := repository.read(key)):
            members, started = (
                {info["name"]: (MemberInfo(**info), Recipe.from_record(recipe)) for info, recipe in record[part]}
                for part in ("members", "started")
            )
            return Plan(members, started, record["finished"] and key == budget_key, record.get("proposals", 0))
    return Plan()
