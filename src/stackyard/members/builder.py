"""Builds recipes from settings and portfolio entries."""

import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from stackyard.config.catalog import Catalog, resolve_interpolations
from stackyard.config.models import BagSettings, ModelSettings
from stackyard.config.settings import MemberOptions
from stackyard.config.specs import Spec, build_settings, merge_specs
from stackyard.digest import hash_values
from stackyard.errors import UserError, make_unknown_error, require_choice
from stackyard.features.spec import FeatureStep
from stackyard.io.tables import match_name
from stackyard.members.context import Context
from stackyard.members.portfolio import PortfolioEntry, compute_table_traits, select_applicable_entries
from stackyard.members.pretrained import PretrainedModels
from stackyard.members.pseudo_labels import build_pseudo_spec
from stackyard.members.recipe import PREDICTIONS, ExtraSpec, ModelRecipe, Recipe, StackRecipe
from stackyard.metrics.task import TRANSFORMS
from stackyard.usercode.fingerprints import CodeReader

DEFAULT_BAGS = 3
_DOTTED_NAME = re.compile(r"\w+(\.[^\W\d]\w*)+")


@dataclass
class RecipeBuilder:
    context: Context
    catalog: Catalog
    objects: dict[str, Any]  # from a notebook, by the name that stands for them in the settings
    options: MemberOptions
    budget: float | None
    cores: int
    interpolation_values: Spec  # what a `${…}` in a model's file may refer to

    _resolved_step_params: dict[str, Spec] = field(default_factory=dict)

    def make_code_reader(self) -> CodeReader:
        return CodeReader(self.context.file_tracker, self.objects)

    @cached_property
    def table_traits(self) -> dict[str, int]:
        """The values that the `when` of a portfolio entry may test."""
        return compute_table_traits(self.context) | self._pretrained_models.compute_traits()

    @property
    def _pretrained_models(self) -> PretrainedModels:
        return PretrainedModels(self.context, self.catalog, self.options, self.budget, self.cores)

    def select_entries(self, entries: list[Any]) -> list[PortfolioEntry]:
        return select_applicable_entries(entries, self.table_traits)

    def list_specialists(self, portfolio: Spec, section: str) -> list[Spec]:
        """Return the `members` or `stackers` of the applicable files in conf/specialists/ that `portfolio` names."""
        entries = []
        for name in portfolio.get("specialists", []):
            spec = self.catalog.load_spec("specialists", name)
            if self.select_entries([{"model": name, "when": spec["when"]}]):
                entries += [spec.get("each", {}) | entry for entry in spec.get(section, [])]
        return entries

    def load_feature_sets(self, names: list[str]) -> Spec:
        features: Spec = {}
        for name in names:
            features = merge_specs(features, self.catalog.load_spec("features", name))
        return features

    def with_options(self, options: MemberOptions) -> "RecipeBuilder":
        return replace(self, options=options)

    def build_from_entry(self, entry: PortfolioEntry, portfolio: Spec) -> Recipe:
        shared_features = [] if entry.alone else portfolio.get("features", [])
        features = merge_specs(self.load_feature_sets([*shared_features, *entry.features]), self.options.features)
        changes = {"params": entry.params, "cost": entry.cost, "name": entry.model}
        model = merge_specs(self.catalog.load_spec("model", entry.model), changes)
        resolved = resolve_interpolations({"model": model, "features": features}, self.interpolation_values)
        bag = {"count": portfolio.get("bags")} | entry.bag
        recipe = self.build_recipe(resolved["model"], resolved["features"], bag)
        return replace(recipe, refit=recipe.refit or entry.refit)

    def build_recipe(
        self,
        model_spec: Spec,
        features: Spec,
        bag: Spec | None = None,
        inputs: list[str] | None = None,
        passthrough: bool = False,
    ) -> Recipe:
        """Return a `StackRecipe` if `inputs` are given, or else a `ModelRecipe`, under the command's options."""
        options, code = self.options, self.make_code_reader()
        model = self._build_model(model_spec, code)
        self._check_model(model, is_stacker=bool(inputs))
        make_recipe = partial(StackRecipe, inputs=inputs, passthrough=passthrough) if inputs else partial(ModelRecipe)
        recipe: Recipe = make_recipe(
            model,
            self.context.metric.loss,
            self._build_bag(bag or {}, model),
            seed=options.seed,
            device=options.device if model.gpu else "cpu",
            filter=options.filter,
            transform=self._resolve_transform(code),
            refit=options.refit,
            postprocess=self.resolve_postprocess(code),
            sources=code.sources,
        )
        if recipe.reads_features:
            steps = self._build_steps(features or self.load_feature_sets(model.features), code)
            recipe = replace(
                recipe,
                features=[step.spec for step in steps],
                drop=self._resolve_dropped_columns(steps),
                keep_id=options.keep_id,
                derived_key=self.context.data.derived_key,
            )
        if isinstance(recipe, ModelRecipe):
            pseudo = None if model.history else build_pseudo_spec(self.context, options)
            recipe = replace(recipe, extra=self._build_extra_spec(), pseudo=pseudo)
        if model.deterministic and not recipe.bag.varies:
            recipe = replace(recipe, bag=BagSettings(count=1), seed=0)
        return recipe

    def resolve_postprocess(self, code: CodeReader) -> Spec | None:
        if self.options.postprocess is None:
            return None
        return _resolve_function(self.options.postprocess, code)

    def _build_model(self, spec: Spec, code: CodeReader) -> ModelSettings:
        custom_losses = {
            name: {"_target_": value}
            for name, value in spec.get("params", {}).items()
            if name in ("objective", "loss_function") and _DOTTED_NAME.fullmatch(str(value))
        }
        spec = code.add_fingerprints(merge_specs(spec, {"params": custom_losses}))
        model = build_settings(ModelSettings, spec, "model")
        if model.margin:
            margin = {"model": model.margin} if isinstance(model.margin, str) else model.margin
            if "model" in margin:
                params = {"params": margin.get("params", {})}
                margin = merge_specs(self.catalog.load_spec("model", margin["model"]), params)
            model.margin = asdict(self._build_model(margin, code))
        return self._pretrained_models.resolve_model(model)

    def _check_model(self, model: ModelSettings, is_stacker: bool) -> None:
        if model.encoding == PREDICTIONS and not is_stacker:
            raise UserError(f"'{model.name}' combines other members, so it belongs to the stack stage.")
        estimator_key = "classifier" if self.context.data.task.class_count else "regressor"
        if not (model.learner or getattr(model, estimator_key)):
            raise UserError(
                f"The model '{model.name}' has no {estimator_key}, which this task needs. Add one to its YAML file."
            )

    def _build_bag(self, defaults: Spec, model: ModelSettings) -> BagSettings:
        """The command's `bag.*` settings take precedence over `defaults`."""
        options = asdict(self.options.bag)
        changes = {key: value for key, value in options.items() if value != getattr(BagSettings(), key)}
        bag = build_settings(BagSettings, defaults | changes, "bag")
        positive_params = [name for name, value in model.params.items() if type(value) in (int, float) and value > 0]
        for name, amount in bag.jitter.items():
            if name not in positive_params:
                what = f"parameter of {model.name} above 0, for bag.jitter, named"
                raise make_unknown_error(what, name, positive_params)
            if amount <= 0:
                raise UserError(
                    f"bag.jitter.{name}={amount}: use a number above 0. With 1, it is at most doubled or halved."
                )
        if bag.aggregate == "vote" and not self.context.data.task.class_count:
            raise UserError("bag.aggregate=vote is for classes. For numbers use mean or median.")
        return replace(bag, count=bag.count or DEFAULT_BAGS)

    def _resolve_transform(self, code: CodeReader) -> str | Spec | None:
        transform, data = self.options.transform, self.context.data
        if transform is None:
            return None
        if data.task.class_count:
            raise UserError("transform= is for numeric targets, and this one holds classes.")
        if isinstance(transform, dict):
            if set(transform) != {"forward", "inverse"}:
                raise UserError(
                    f"transform= requires exactly the keys 'forward' and 'inverse'; got {list(transform)}. "
                    "For example: 'transform={forward: numpy.sqrt, inverse: numpy.square}'."
                )
            return {direction: _resolve_function(function, code) for direction, function in transform.items()}
        require_choice("transform", transform, TRANSFORMS)
        minimum = float(data.task.to_user_scale(data.y.min(axis=0)).min())
        if (transform == "log" and minimum <= 0) or (transform != "none" and minimum < 0):
            remedy = "Use transform=log1p" if minimum == 0 else "Leave it out, or give your own"
            raise UserError(f"The target goes down to {minimum:g}, which transform={transform} cannot take. {remedy}.")
        return str(transform)

    def _build_extra_spec(self) -> ExtraSpec | None:
        extra = self.options.extra
        if not extra.file:
            return None
        key = self.context.hash_input_file(extra.file, "extra")
        return ExtraSpec(file=extra.file, key=key, weight=extra.weight, flag=extra.flag)

    def _build_steps(self, features: Spec, code: CodeReader) -> list[FeatureStep]:
        """A step with no column to work on is omitted, so that the member shares the fits of one without it."""
        steps = [
            self._resolve_step(
                FeatureStep.from_settings(name, spec, self.context.hash_input_file, code.add_fingerprints)
            )
            for name, spec in features.items()
        ]
        if self.options.keep_id or any(step.is_custom for step in steps):  # The columns are not known in advance.
            return steps
        return [step for step in steps if step.build_step({}).is_applicable(self.context.data)]

    def _resolve_step(self, step: FeatureStep) -> FeatureStep:
        """Add the parameters that a built-in step chooses from the data and the budget."""
        if step.is_custom:
            return step
        key = hash_values(step.spec)
        if key not in self._resolved_step_params:
            self._resolved_step_params[key] = step.build_step({}).resolve_params(self.context.data, self.budget)
        return FeatureStep(step.spec | self._resolved_step_params[key])

    def _resolve_dropped_columns(self, steps: list[FeatureStep]) -> list[str]:
        data, dropped = self.context.data, []
        for name in self.options.drop:
            column = match_name(name, [*data.columns, *data.train_only_columns])
            # A column that a step creates is checked when the step has run.
            may_be_created = ":" in name or any(step.is_custom for step in steps)
            if column is None and not may_be_created:
                raise make_unknown_error("column for drop=", name, data.columns)
            if column not in data.train_only_columns:
                dropped.append(column or name)
        for name, message in data.refusals.items():
            if name not in dropped:
                raise UserError(message)
        return sorted(set(data.get_dependent_columns(dropped)))


def _resolve_function(function: str | Spec, code: CodeReader) -> Spec:
    spec: Spec = code.add_fingerprints({"_target_": function} if isinstance(function, str) else function)
    return spec
