"""Converts the keyword arguments of the Python API to overrides."""

import functools
import inspect
import re

from stackyard.config.overrides import render_value
from stackyard.config.settings import Settings
from stackyard.config.specs import Spec


class Keywords:
    """Separates the Python objects among keyword arguments, which Hydra cannot hold, and names each of them."""

    def __init__(self) -> None:
        self.objects: dict[str, object] = {}
        self.display_overrides: list[str] = []  # for the names of members; Hydra never sees these
        self.metric_name: str | None = None  # if the metric is a function
        self._specs: Spec = {}

    def convert_to_overrides(self, keywords: Spec) -> list[str]:
        overrides = []
        for key, value in keywords.items():
            if key == "model" and hasattr(value, "fit"):
                self._add_estimator(value)
            elif key == "postprocess" and callable(value):
                self._specs[key] = self._register_object(value)
                self.display_overrides.append(f"{key}={self._specs[key]['_target_']}")
            elif key == "metric" and callable(value):
                self.metric_name = self._register_object(value)["_target_"]
                overrides.append(f"{key}={self.metric_name}")
            elif key == "features":
                overrides.append(f"{key}={render_value(self._add_features(value))}")
            else:
                overrides.append(f"{key.replace('__', '.')}={render_value(value)}")
        return overrides

    def apply_objects(self, settings: Settings) -> Settings:
        """Add the specs that refer to the objects to `settings`."""
        for key, spec in self._specs.items():
            setattr(settings, key, spec if key == "postprocess" else spec | getattr(settings, key))
        return settings

    def _add_estimator(self, estimator: object) -> None:
        from sklearn.base import is_classifier

        spec = self._register_object(estimator)
        role = "classifier" if is_classifier(estimator) else "regressor"
        self._specs["model"] = {"name": spec["_target_"].lower(), role: spec}

    def _add_features(self, features: object) -> list[str]:
        """Register the functions and transformers among `features`, and return the names of the feature sets."""
        items = features if isinstance(features, list | tuple) else [features]
        specs = [self._register_object(item) for item in items if not isinstance(item, str)]
        self._specs["features"] = {spec["_target_"]: spec for spec in specs}
        self.display_overrides += [f"features={spec['_target_']}" for spec in specs]
        return [item for item in items if isinstance(item, str)]

    def _register_object(self, value: object) -> Spec:
        target = value.func if isinstance(value, functools.partial) else value
        name = re.sub(r"\W", "", target.__name__ if inspect.isroutine(target) else type(target).__name__)
        name += "_again" * sum(registered.startswith(name) for registered in self.objects)
        self.objects[name] = value
        spec: Spec = {"_target_": name}
        if getattr(value, "sees_test", False):
            spec["sees_test"] = True
        return spec
