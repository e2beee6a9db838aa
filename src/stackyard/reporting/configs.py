"""The settings that reproduce a member, as a mapping and as an experiment file."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import cast

import pandas as pd
import yaml

from stackyard.config.overrides import escape_interpolations
from stackyard.config.specs import Spec
from stackyard.members.registry import Member
from stackyard.usercode.loading import is_marker

_RECIPE_KEYS = ("seed", "drop", "keep_id", "filter", "transform", "refit", "postprocess", "device")


def build_member_config(member: Member) -> Spec:
    """Return the settings that reproduce `member`, with the keys of conf/config.yaml."""
    recipe = member.recipe
    if recipe is None:
        return {"name": member.name}
    features = {step.name: step.to_settings() for step in recipe.steps}
    config: Spec = {"name": member.name, "model": asdict(recipe.model), "features": features, "bag": asdict(recipe.bag)}
    config |= {key: getattr(recipe, key) for key in _RECIPE_KEYS}
    if recipe.extra:
        config["extra"] = {key: value for key, value in recipe.extra.items() if key != "key"}
    if pseudo := recipe.pseudo:
        config |= {"pseudo": pseudo["teacher"], "pseudo_soft": pseudo["soft"]}
        config |= {"pseudo_threshold": pseudo["threshold"], "pseudo_weight": pseudo["weight"]}
    if recipe.inputs:
        config |= {"members": member.info.inputs, "passthrough": recipe.passthrough}
    return cast(Spec, _export_value(config, str))


def build_config_table(members: Collection[Member]) -> pd.DataFrame:
    """Return a row per member, and a column per dotted key of its config."""
    table = pd.json_normalize([build_member_config(member) for member in members])
    return table.set_axis(pd.Index([member.name for member in members], name="member"))


def format_experiment(member: Member) -> bytes:
    """Return the config of `member` as a file for `experiment=`."""
    config = _export_value(build_member_config(member), escape_interpolations)
    return ("# @package _global_\n" + yaml.safe_dump(config, sort_keys=False, allow_unicode=True)).encode()


def _export_value(value: object, convert_text: Callable[[str], str]) -> object:
    """Return `value` without the fingerprints of the user's code, and with `convert_text` applied to its strings."""
    match value:
        case dict():
            keys = [key for key in value if key in ("_target_", "_args_") or not is_marker(key)]
            return {key: _export_value(value[key], convert_text) for key in keys}
        case list():
            return [_export_value(item, convert_text) for item in value]
        case str():
            return convert_text(value)
    return value
