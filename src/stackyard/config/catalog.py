"""Loads the YAML files of a config group, such as conf/model/."""

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stackyard.config.specs import Spec, merge_specs
from stackyard.errors import UserError, require_choice

_SELF = "_self_"


class LocalConfigFirst(SearchPathPlugin):
    """Puts the competition's conf/ before the packaged one. Hydra's own options can only append to the search path."""

    directories: ClassVar[Sequence[Path]] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for directory in reversed(self.directories):
            search_path.prepend("competition", f"file://{directory}")


class Catalog:
    """The config files in `directories`. An earlier directory takes precedence, and the last is the packaged conf/."""

    def __init__(self, directories: tuple[Path, ...]) -> None:
        self.directories = directories
        self._specs: dict[tuple[str, str], Spec] = {}

    def set_search_path(self) -> None:
        LocalConfigFirst.directories = self.directories[:-1]
        Plugins.instance().register(LocalConfigFirst)

    def compose_config(self, name: str, overrides: Sequence[str] = ()) -> DictConfig:
        self.set_search_path()
        outer_hydra = GlobalHydra.instance().hydra  # A launcher's, or that of the user's own Hydra program.
        GlobalHydra.instance().clear()
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                initialize_config_dir(str(self.directories[-1]), version_base="1.3"),
            ):
                return compose(name, list(overrides))
        finally:
            GlobalHydra.instance().hydra = outer_hydra

    def list_choices(self, group: str) -> list[str]:
        return sorted({path.stem for directory in self.directories for path in (directory / group).glob("*.yaml")})

    def load_spec(self, group: str, name: str) -> Spec:
        """Return the content of conf/`group`/`name`.yaml, merged with the files in its `defaults` list."""
        if (group, name) not in self._specs:
            require_choice(group, name, self.list_choices(group))
            try:
                self._specs[group, name] = self._read_spec(group, name)
            except (yaml.YAMLError, HydraException, RecursionError) as error:
                raise UserError(f"conf/{group}/{name}.yaml is not valid YAML for Hydra: {error}") from None
        return copy.deepcopy(self._specs[group, name])

    def _read_spec(self, group: str, name: str) -> Spec:
        paths = (directory / group / f"{name}.yaml" for directory in self.directories)
        content = cast(Spec, OmegaConf.to_container(OmegaConf.load(next(filter(Path.exists, paths)))))
        defaults = content.pop("defaults", [])
        if _SELF not in defaults:
            defaults.append(_SELF)
        # Hydra takes 50 ms to compose one file, so a list that only names files of the same group is merged here.
        if not all(entry in [_SELF, *self.list_choices(group)] for entry in defaults):
            return cast(Spec, OmegaConf.to_container(self.compose_config(f"{group}/{name}")[group]))
        spec: Spec = {}
        for entry in defaults:
            spec = merge_specs(spec, content if entry == _SELF else self.load_spec(group, entry))
        return spec


def resolve_interpolations(sections: Spec, settings: Spec) -> Spec:
    """Return `sections` with each `${…}` resolved against `settings`, as Hydra resolves a command's choices."""
    if "${" not in str(sections):
        return sections
    tree = OmegaConf.create(settings | sections)
    try:
        return {key: OmegaConf.to_container(tree[key], resolve=True) for key in sections}
    except OmegaConfBaseException as error:
        raise UserError(f"The settings cannot be used. {error.full_key}: {str(error).splitlines()[0]}") from None
