"""Finds what differs between members: their settings, and the schemas that they were trained on."""

import pandas as pd

from stackyard.config.overrides import get_override_key, render_value
from stackyard.config.specs import Spec
from stackyard.members.context import Context
from stackyard.members.leaderboard import build_leaderboard
from stackyard.members.registry import Member, MemberRegistry
from stackyard.reporting.configs import build_member_config
from stackyard.schema.conversion import from_plain, to_plain
from stackyard.schema.schema import Schema

_ABSENT = "(none)"
_IGNORED_SETTINGS = ("name", "model.space.", "model.cost.")  # They have no effect on a member's predictions.


def build_annotated_leaderboard(context: Context) -> pd.DataFrame:
    """Return the leaderboard. Its `overrides` also hold the remembered settings, and the links that not all share."""
    leaderboard, members = build_leaderboard(context), context.members.get_current()
    schemas = {member.schema_key: _load_schema(context, member) for member in members.values()}
    links = {key: _describe_links(schema).items() for key, schema in schemas.items() if key}
    common_links = set.intersection(*map(set, links.values())) if links else set()
    for index, name in leaderboard["name"].items():
        member = members[name]
        settings: Spec = {}
        if member.recipe and member.recipe.reads_features:
            settings = {"drop": member.recipe.drop[:8], "weight": schemas[member.schema_key].task.weight}
            settings["links"] = [
                link for link, text in links.get(member.schema_key, ()) if (link, text) not in common_links
            ]
        overrides = leaderboard.loc[index, "overrides"].split()
        listed_keys = set(map(get_override_key, overrides))
        overrides += [
            f"{key}={render_value(value)}" for key, value in settings.items() if value and key not in listed_keys
        ]
        leaderboard.loc[index, "overrides"] = " ".join(overrides)
    return leaderboard


def build_difference_table(context: Context, names: list[str]) -> pd.DataFrame:
    """Return a column for each of the members `names`, and a row for each setting in which they differ."""
    descriptions = [_describe_member(context, _find_member(context, name)) for name in names]
    keys = dict.fromkeys(key for description in descriptions for key in description)
    rows = {key: [description.get(key, _ABSENT) for description in descriptions] for key in keys}
    rows = {key: values for key, values in rows.items() if len(set(values)) > 1}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="setting"), names)


def _find_member(context: Context, name: str) -> Member:
    """Return the current member `name`, or else the newest of that name on other data, weights or folds."""
    if name.partition("@")[0] not in context.members.get_current():
        registries = [MemberRegistry(context.store, key) for key in context.store.list_context_keys()]
        if members := [member for registry in registries if (member := registry.get_current().get(name))]:
            return max(members, key=lambda member: member.registered)
    return context.members.get_by_name(name)


def _load_schema(context: Context, member: Member) -> Schema:
    return from_plain(Schema, context.store.schemas.read(member.schema_key) or {})


def _describe_links(schema: Schema) -> dict[str, str]:
    return {link.name: f"{link.table}: {link.description}" for link in schema.relationships or ()}


def _describe_member(context: Context, member: Member) -> dict[str, str]:
    """Return the text of each setting of `member` and of its schema, by dotted key."""
    schema = _load_schema(context, member)
    plain_schema = to_plain(schema)
    plain_schema.pop("relationships", None)
    plain_schema.get("task", {}).pop("drop", None)  # The member's own `drop` is the one that it was trained with.
    nested = build_member_config(member) | {"link": _describe_links(schema), "schema": plain_schema}
    settings = pd.json_normalize(nested).to_dict("records")[0]
    return {
        key: value if isinstance(value, str) else render_value(value)
        for key, value in settings.items()
        if not key.startswith(_IGNORED_SETTINGS)
    }
