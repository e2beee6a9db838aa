"""`remove` and `rename`: edit the leaderboard without fitting anything."""

from dataclasses import replace

import pandas as pd

from stackyard import console
from stackyard.ensemble.selection import match_members
from stackyard.errors import UserError
from stackyard.members.recipe import ModelRecipe
from stackyard.members.registry import Member
from stackyard.stages.session import Session


def run_remove(session: Session) -> pd.DataFrame:
    """Unlist every version of the members that name= matches. Their files stay until `clean` finds them unused."""
    pattern = session.settings.name
    if not pattern:
        raise UserError("Name the member to remove: `stackyard remove name=NAME`. A pattern such as 'knn*' works too.")
    registry = session.context.members
    matches = match_members(session.context, pattern)
    versions = list(matches.values())
    if "@" not in pattern:
        versions = [member for member in registry.list_versions() if member.name in matches]
    for member in reversed(versions):  # The current version is last, so an interruption never revives an earlier one.
        registry.write_member(replace(member, is_listed=False))
    console.print_message(
        f"Removed {', '.join(matches)}. Earlier submissions are kept, and `stackyard clean` frees the unused fits."
    )
    return session.print_summary()


def run_rename(session: Session) -> pd.DataFrame:
    """Rename every version of the member name= to to=, also in the stackers and students that refer to it."""
    old_name, new_name = session.settings.name, session.settings.to
    if not (old_name and new_name) or "@" in old_name:
        raise UserError("Give the member's name, without a version, and its new one: `stackyard rename name=A to=B`.")
    registry = session.context.members
    member = registry.get_by_name(old_name)
    replace(member.info, name=new_name)  # It raises UserError if the name is invalid.
    for other in registry.get_current().values():
        # Names are directories, and many file systems ignore case. An interrupted rename leaves both names.
        is_partial_copy = (other.name, other.key, other.registered) == (new_name, member.key, member.registered)
        if other.name.lower() == new_name.lower() and (other.name == old_name or not is_partial_copy):
            raise UserError(f"There is already a member named {other.name}. Remove it first, or choose another to=.")
    versions = [version for version in registry.list_versions() if version.name == old_name]
    for stored in registry.list_stored():
        renamed = _rename_references(stored, old_name, new_name)
        if stored in versions:
            renamed = replace(renamed, info=replace(renamed.info, name=new_name))
        if renamed != stored:
            registry.write_member(renamed)
    for version in reversed(versions):
        registry.remove_version(version)
    console.print_message(f"Renamed {old_name} to {new_name}.")
    return session.print_summary()


def _rename_references(member: Member, old_name: str, new_name: str) -> Member:
    def rename(reference: str) -> str:
        name, separator, age = reference.partition("@")
        return new_name + separator + age if name == old_name else reference

    recipe = member.recipe
    if isinstance(recipe, ModelRecipe) and recipe.pseudo:
        recipe = replace(recipe, pseudo=recipe.pseudo | {"teacher": rename(recipe.pseudo["teacher"])})
    return replace(member, info=replace(member.info, inputs=list(map(rename, member.info.inputs))), recipe=recipe)
