"""A member's recipe, and the keys that follow from it."""

import pkgutil
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

from stackyard.config.models import BagSettings, ModelCost, ModelSettings
from stackyard.config.specs import Spec
from stackyard.digest import hash_values
from stackyard.features.spec import FeatureStep
from stackyard.keys import find_named_modules, find_values, get_code_versions, hash_package_source
from stackyard.usercode.loading import OBJECT, Sources

PREDICTIONS = "predictions"
"""The encoding of a model that takes lower members' predictions as they are."""
_ALWAYS_USED_MODULES = {"numpy", "pandas", "scipy", "scikit-learn", "stackyard.fitting.fit"}


class ExtraSpec(TypedDict):
    file: str
    key: str  # of its content
    weight: float
    flag: bool


class PseudoSpec(TypedDict):
    teacher: str  # its name
    key: str  # of its labels
    soft: bool
    threshold: float
    weight: float


class InputFile(NamedTuple):
    """A file of the input directory that a recipe names."""

    name: str
    purpose: str
    key: str  # from `Context.hash_input_file`

    @classmethod
    def from_extra(cls, extra: ExtraSpec) -> "InputFile":
        return cls(extra["file"], "extra", extra["key"])


class _KindSpecificDefaults:
    """The values that a recipe reports for the fields that only the other kind of recipe has."""

    inputs: list[str] = []  # noqa: RUF012
    passthrough: bool = False
    extra: ExtraSpec | None = None
    pseudo: PseudoSpec | None = None
    stop_on_inner_fold: bool = False


@dataclass(frozen=True)
class Recipe(_KindSpecificDefaults):
    """The settings that `ModelRecipe` and `StackRecipe` share."""

    model: ModelSettings
    loss: str
    bag: BagSettings = field(default_factory=lambda: BagSettings(count=1))
    features: list[Spec] = field(default_factory=list)
    seed: int = 0
    device: str = "cpu"
    drop: list[str] = field(default_factory=list)
    keep_id: bool = False
    filter: str | None = None
    transform: str | Spec | None = None
    refit: bool = False
    postprocess: Spec | None = None
    # Pairs of a member's key and a confidence. Training uses only the rows on which every member is below its value.
    cascade_thresholds: list[Any] = field(default_factory=list)
    sources: Sources = field(default_factory=dict)
    derived_key: str = ""  # the hash of the derived and side-table columns, if it reads any
    reseeds: bool = True  # whether bags after the first replace a seed that the estimator's parameters fix

    @property
    def bags(self) -> int:
        return self.bag.count or 1

    @property
    def steps(self) -> list[FeatureStep]:
        return [FeatureStep(spec) for spec in self.features]

    @cached_property
    def cost(self) -> ModelCost:
        return ModelCost.from_spec(self.model.cost)

    @property
    def role(self) -> str:
        if self.model.encoding == PREDICTIONS:
            return get_learner_role(self.model.learner)
        return "model"

    @property
    def dependencies(self) -> list[str]:
        return [*self.inputs, *(key for key, _ in self.cascade_thresholds)]

    @property
    def reads_features(self) -> bool:
        return self.passthrough or not self.inputs

    @property
    def margin(self) -> "Recipe | None":
        """The recipe of the model whose predictions a booster starts from, on the same rows."""
        spec = self.model.margin
        if not spec:
            return None
        return replace(self, model=replace(ModelSettings(**spec), max_rows=self.model.max_rows))

    @property
    def may_be_sparse(self) -> bool:
        return any(step.step_class.may_be_sparse for step in self.steps)

    @property
    def step_tables(self) -> list[InputFile]:
        return [
            InputFile(table["file"], "table", table["key"]) for step in self.steps for table in step.tables.values()
        ]

    @property
    def input_files(self) -> list[InputFile]:
        if self.extra is None:
            return self.step_tables
        return [*self.step_tables, InputFile.from_extra(self.extra)]

    @property
    def object_keys(self) -> list[str]:
        """The keys of the notebook objects that it uses."""
        return find_values(OBJECT, [self.fitting_code, self.postprocess])

    def with_params(self, **params: Any) -> "Recipe":
        return replace(self, model=replace(self.model, params=self.model.params | params))

    def with_bags(self, count: int) -> "Recipe":
        return replace(self, bag=replace(self.bag, count=count))

    def compute_rows_key(self, context_key: str) -> str:
        """Hash everything that decides the training rows of a fold."""
        row_limit = self.model.history or self.model.max_rows
        pseudo = self.pseudo and self.pseudo | {"teacher": ""}  # The teacher's name has no effect.
        selection = [row_limit, self.filter, self.cascade_thresholds, self.inputs, self.stop_on_inner_fold]
        return hash_values(context_key, selection, self.extra, pseudo)

    def compute_matrix_key(self, context_key: str) -> str:
        """Hash everything that decides the feature matrices of a fold."""
        columns = [self.features, self.drop, self.keep_id, self.derived_key, self.inputs, self.passthrough]
        encoding = [self.model.encoding, self.model.sparse and self.may_be_sparse]
        code: list[object] = [get_code_versions(_ALWAYS_USED_MODULES | find_named_modules(self.features))]
        if self.input_files:  # These are hashed as files, so the code that reads them is part of the key.
            code.append(hash_package_source("stackyard.inference.columns"))
        return hash_values(self.compute_rows_key(context_key), columns, encoding, code)

    def compute_fit_key(self, context_key: str) -> str:
        """Hash everything that decides the result of a fit, except its fold and its bag's index."""
        model = self.model
        estimator = [model.learner, model.classifier, model.regressor, model.scale_target, model.stages, self.transform]
        params = list(model.params.items())  # Order matters: of two aliases of one parameter, the later one applies.
        bag = replace(self.bag, count=None, aggregate="mean")
        margin_key = self.margin and self.margin.compute_fit_key(context_key)
        code = get_code_versions(find_named_modules([*estimator, model.params]) | set(model.libraries))
        training = [bag, self.seed, self.reseeds, self.loss, self.device]
        return hash_values(self.compute_matrix_key(context_key), estimator, params, margin_key, training, code)

    @property
    def fitting_code(self) -> list[object]:
        """The settings that may name code of the user's which runs in a fit."""
        return [vars(self.model), self.features, self.transform]

    def to_record(self) -> Spec:
        # Notebook objects are pickles, which are stored separately and signed.
        sources = {file: text for file, text in self.sources.items() if not file.startswith(OBJECT)}
        return asdict(self) | {"sources": sources}

    @staticmethod
    def from_record(record: Spec) -> "Recipe":
        recipe_type = StackRecipe if record.get("inputs") else ModelRecipe
        parts: Spec = {"model": ModelSettings(**record["model"]), "bag": BagSettings(**record["bag"])}
        names = {recipe_field.name for recipe_field in fields(recipe_type)}
        return recipe_type(**{name: value for name, value in record.items() if name in names} | parts)


@dataclass(frozen=True)
class ModelRecipe(Recipe):
    """A level-1 member, which is fitted on the features."""

    extra: ExtraSpec | None = None
    pseudo: PseudoSpec | None = None
    stop_on_inner_fold: bool = False  # If True, no label of the validation fold affects its test predictions.


@dataclass(frozen=True)
class StackRecipe(Recipe):
    """A stacker, blend or cascade, which is fitted on the predictions of other members."""

    inputs: list[str] = field(default_factory=list)  # the keys of those members
    passthrough: bool = False  # whether it also reads the features


def get_learner_role(learner: Spec | None) -> str:
    """Return the `role` that a stacker's class declares. The user's code is not imported for this."""
    if not learner or "_code_" in learner:
        return "weights"
    return str(getattr(pkgutil.resolve_name(learner["_target_"]), "role", "weights"))


def get_extra_key(extra: ExtraSpec, context_key: str) -> str:
    """Return the key under which workers hold the extra rows. Which of them a fold may use depends on the folds."""
    return hash_values(extra["key"], context_key)
