"""Converts the models and pipelines that format 1 pickled to the current names of their classes and attributes."""

import io
import math
import pickle
import warnings
from contextlib import suppress
from typing import Any

from stackyard.features.pipeline import Pipeline
from stackyard.fitting.context import FittingContext
from stackyard.fitting.matrices import MatrixBuilder
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member
from stackyard.migrations.format_1_bytecode import require_current_bytecode
from stackyard.migrations.format_1_classes import resolve_class
from stackyard.store import pickles
from stackyard.store.portable import build_tree, fit_stump
from stackyard.usercode.loading import enable_imports


def convert_models(context: FittingContext, member: Member) -> None:
    """Convert the format-1 models of `member` and its inputs. One that cannot be loaded is left to be refitted."""
    old_models = context.store.format_1_models
    if not old_models.directory.exists():
        return
    for ancestor in context.members.get_lineage(member):
        if ancestor.recipe is None:
            continue
        for key in (key for prefix in ancestor.model_keys for key in old_models.list_keys(prefix)):
            # Any library's exception can arise from a pickle that its other version wrote.
            with suppress(Exception), enable_imports(ancestor.recipe.sources, context.file_tracker.directory):
                if content := old_models.read(key):
                    context.store.models.write(key, _convert_model(context, ancestor.recipe, content))
                    old_models.remove(key)


def _convert_model(context: FittingContext, recipe: Recipe, content: bytes) -> bytes:
    content = pickles.decompress_pickle(content)
    require_current_bytecode(content)
    with warnings.catch_warnings(action="ignore"):  # about library versions; `predict` verifies every converted model
        model = _RenamingUnpickler(io.BytesIO(content)).load()
    if isinstance(model, Pipeline) and not hasattr(model, "stateless_steps"):
        # The first releases kept the steps that see test outside the pipeline, and recorded no kinds of column.
        loaders = context.get_shared_loaders(recipe)
        pipeline = MatrixBuilder(recipe, context.data, context.folds, lambda key: loaders[key]()).pipeline
        assert pipeline is not None
        model.stateless_steps = [step for step in pipeline.stateless_steps if step.scope == "table"]
        model.kinds = {}
    converted = pickles.serialize_object(model, math.inf, _ConvertingPickler)
    assert converted is not None
    return converted


class _PendingTree:
    """Collects the arguments and the state of a scikit-learn `Tree`, whose layout changed in version 1.10."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments[:3]

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "arguments"}
        return build_tree, (*self.arguments, state)


class _ConvertingPickler(pickles.VersionedPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(getattr(value, "__dict__", {}).get("tree_"), _PendingTree):
            new_attributes = [name for name, default in vars(fit_stump(1)).items() if default is None]
            value.__dict__ = dict.fromkeys(new_attributes) | vars(value)
        return super().reducer_override(value)


class _RenamingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("sklearn.tree._tree", "Tree"):
            return _PendingTree
        if module.startswith("stackyard."):
            return resolve_class(f"{module}.{name}")
        return super().find_class(module, name)
