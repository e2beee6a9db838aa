"""The specification of a feature step, as a recipe stores it."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from stackyard.config.specs import Spec
from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.features.custom import CustomStep
from stackyard.features.step import Step, StepScope
from stackyard.keys import find_named_modules, get_code_versions
from stackyard.usercode.loading import instantiate_spec


@dataclass(frozen=True)
class FeatureStep:
    spec: Spec  # `_target_` and its arguments; other keys between underscores are metadata

    @classmethod
    def from_settings(
        cls, name: str, settings: object, hash_file: Callable[[str, str], str], add_fingerprints: Callable[[Spec], Spec]
    ) -> "FeatureStep":
        """Build a specification from the `settings` under `name` in a file of conf/features/."""
        if not isinstance(settings, dict) or "_target_" not in settings:
            raise UserError(
                f"A file in conf/features/ holds a name and, below it, a _target_. '{name}' does not:\n"
                "  my_feature:\n    _target_: features.my_feature"
            )
        spec = {key: value for key, value in settings.items() if key not in ("tables", "sees_test", "needs")}
        spec["_name_"] = name
        if settings.get("sees_test"):
            spec["_sees_test_"] = True
        if tables := settings.get("tables"):
            spec["_tables_"] = {
                argument: {"file": file, "key": hash_file(file, "table")} for argument, file in tables.items()
            }
        return cls(add_fingerprints(spec))

    def to_settings(self) -> Spec:
        settings = dict(self.spec)
        if self.tables:
            settings["tables"] = {argument: table["file"] for argument, table in self.tables.items()}
        if self.spec.get("_sees_test_"):
            settings["sees_test"] = True
        return settings

    @property
    def name(self) -> str:
        return str(self.spec["_name_"])

    @property
    def tables(self) -> dict[str, Spec]:
        """The file name and content key of each side table, by argument name."""
        return dict(self.spec.get("_tables_", {}))

    @property
    def step_class(self) -> type[Step]:
        """The built-in class, or `CustomStep`. The user's code is imported only in workers."""
        target = self.spec["_target_"]
        if target.startswith("stackyard."):
            return pkgutil.resolve_name(target)
        return CustomStep

    @property
    def is_custom(self) -> bool:
        return self.step_class.is_custom

    @property
    def sees_test(self) -> bool:
        return bool(self.spec.get("_sees_test_")) or self.step_class.scope == StepScope.TABLE

    @property
    def key(self) -> str:
        modules = {"pandas", "numpy", self.step_class.__module__} | find_named_modules(self.spec)
        return hash_values(self.spec, get_code_versions(modules))

    def build_step(self, tables: dict[str, pd.DataFrame]) -> Step:
        """`tables` holds side tables by content key. A function receives them in each call, and a class when built."""
        code = instantiate_spec(
            self.spec, **{argument: tables[table["key"]] for argument, table in self.tables.items()}
        )
        if isinstance(code, Step):
            return code
        return CustomStep(self.name, code, self.sees_test)
