"""Composes conf/ and a command's overrides into `Settings`. Hydra's objects do not leave this package."""

import copy
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import cast

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stackyard.config.catalog import Catalog
from stackyard.config.overrides import get_override_key, normalise_override, parse_override
from stackyard.config.settings import Settings
from stackyard.errors import UserError, make_unknown_error, require_choice

GROUPS = ("cv", "model", "features", "portfolio", "stack", "blend", "engine", "experiment")
_COMPOSITION_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError)
_composed_configs: dict[object, DictConfig] = {}


def get_packaged_path(name: str) -> Path:
    """Return the path of a template such as conf/: inside the package in a wheel, at the top level in a checkout."""
    package = Path(str(resources.files("stackyard")))
    if (package / name).exists():
        return package / name
    return package.parents[1] / name


def open_catalog(directory: Path, overrides: Sequence[str]) -> Catalog:
    """Return the catalog of the competition in `directory`: its own conf/, and then the packaged one."""
    values = {get_override_key(override): override.partition("=")[2].strip("'\"") for override in overrides}
    candidates = [directory / "conf"]
    # Settings can name code, and output/ may be someone else's. So it is searched only for an experiment.
    if "experiment" in values:
        candidates.append(directory / values.get("output", "output") / "conf")
    packaged = get_packaged_path("conf")
    local = [path for path in candidates if path.is_dir() and path.resolve() != packaged.resolve()]
    return Catalog((*local, packaged))


def load_settings(catalog: Catalog, overrides: Sequence[str]) -> Settings:
    overrides = [normalise_override(override) for override in overrides]
    try:
        config = OmegaConf.merge(OmegaConf.structured(Settings), _compose_config(catalog, overrides))
        settings = cast(Settings, OmegaConf.to_object(config))
    except _COMPOSITION_ERRORS as error:
        _check_choices(catalog, overrides)
        _check_keys(catalog, overrides)
        raise UserError(f"The settings cannot be used. {_describe_error(error)}") from None
    for override in overrides:  # The file of a model or a stacker need not repeat its own name.
        group = get_override_key(override)
        if group in ("model", "stack") and getattr(settings, group):
            getattr(settings, group)["name"] = override.partition("=")[2]
    if isinstance(settings.related, dict):  # This undoes the escape of `normalise_override`.
        settings.related = {name.replace("$", "*"): value for name, value in settings.related.items()}
    return settings


def _compose_config(catalog: Catalog, overrides: Sequence[str]) -> DictConfig:
    """Return the config that Hydra composes from `overrides`.

    Composing takes 0.1 s, so a process that runs many commands does it once for each choice of files. Plain assignments
    are applied to a copy of that result, as Hydra would apply them.
    """
    assignments = [override for override in overrides if _is_assignment(catalog, override)]
    choices = tuple(override for override in overrides if override not in assignments)
    files = tuple((path, path.read_bytes()) for root in catalog.directories for path in sorted(root.rglob("*.yaml")))
    if (choices, files) not in _composed_configs:
        _composed_configs[choices, files] = catalog.compose_config("config", choices)
    config = copy.deepcopy(_composed_configs[choices, files])
    for assignment in map(parse_override, assignments):
        if assignment.is_sweep_override():
            raise ValueError(f"{assignment.input_line} is a sweep.")
        OmegaConf.update(config, assignment.key_or_group, assignment.value(), force_add=assignment.is_force_add())
    return config


def _is_assignment(catalog: Catalog, override: str) -> bool:
    """Return whether `override` sets a value, and neither chooses a file, adds a key with + nor deletes one."""
    key = override.partition("=")[0].removeprefix("++")
    is_group = any((directory / key).is_dir() for directory in catalog.directories)
    return bool(re.fullmatch(r"[\w.$]+", key)) and not is_group and not key.startswith("hydra")


def _describe_error(error: Exception) -> str:
    lines = str(error.__cause__ or error).strip().splitlines()
    if key := getattr(error, "full_key", None):
        return f"{key}: {lines[0]}"
    if isinstance(error, MissingConfigException):
        return lines[0]
    return "\n".join(lines[:6])


def _check_choices(catalog: Catalog, overrides: Sequence[str]) -> None:
    """Raise a UserError if an override is a sweep, or names a file that its config group lacks."""
    for override in overrides:
        parsed, group = parse_override(override), get_override_key(override)
        if parsed.is_sweep_override():
            raise UserError(f"'{override}' gives several values. To sweep over them add -m; for a list write [a,b].")
        if group in GROUPS and (value := parsed.value()) is not None:
            for name in value if isinstance(value, list) else [value]:
                require_choice(group, str(name), catalog.list_choices(group))


def _check_keys(catalog: Catalog, overrides: Sequence[str]) -> None:
    """Raise a UserError if an override names a key that the composed config lacks."""
    choices = [override for override in overrides if get_override_key(override) in GROUPS]
    try:
        config = OmegaConf.to_container(catalog.compose_config("config", choices))
    except _COMPOSITION_ERRORS:
        return
    for override in overrides:
        if override not in choices and not get_override_key(override).startswith("hydra"):
            _check_key(catalog, config, override)


def _check_key(catalog: Catalog, node: object, override: str) -> None:
    path = get_override_key(override).split(".")
    if override.startswith("+"):
        path = path[:1]
    for depth, key in enumerate(path):
        if depth == 1 and not node and path[0] in GROUPS:
            raise UserError(
                f"'{override}' changes a {path[0]}, but none is chosen. "
                f"Add {path[0]}=NAME: {', '.join(catalog.list_choices(path[0]))}."
            )
        if not isinstance(node, dict):
            return
        if key not in node:
            prefix = "".join(f"{parent}." for parent in path[:depth])
            valid_keys, advice = [prefix + name for name in node], ""
            if not prefix:
                valid_keys.append("experiment")
            if prefix.endswith("params."):
                advice = f"To pass another one to the library, write +{override}."
            raise make_unknown_error("setting", prefix + key, valid_keys, advice)
        node = node[key]
