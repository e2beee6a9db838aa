"""Builds the recipes of stackers."""

from dataclasses import dataclass, replace

from stackyard.config.settings import MemberOptions
from stackyard.config.specs import Spec, merge_specs
from stackyard.ensemble.selection import Inputs, remove_duplicate_members
from stackyard.errors import UserError, require_choice
from stackyard.io.tables import match_name
from stackyard.members.builder import RecipeBuilder
from stackyard.members.context import Context
from stackyard.members.portfolio import PortfolioEntry
from stackyard.members.recipe import PREDICTIONS, Recipe, get_learner_role
from stackyard.members.registry import MemberInfo
from stackyard.metrics.evaluation import describe_metric

_HILL_CLIMB, _BLEND = "stackyard.models.stackers.HillClimb", "stackyard.models.stackers.Blend"


def get_stacker_name(name: str, level: int) -> str:
    if level > 2:
        return f"stack{level}_{name}"
    return f"stack_{name}"


def attach_metric(recipe: Recipe, context: Context) -> Recipe:
    """Return `recipe` with the parameter `metric`, and a custom metric's source, if its learner can optimise it."""
    metric, model = context.metric, recipe.model
    learner = (model.learner or {}).get("_target_")
    if not (learner == _HILL_CLIMB or (learner == _BLEND and model.params["method"] == "fitted")):
        return recipe
    # A member's config.yaml has the parameter of the metric under which it was trained.
    params = {name: value for name, value in model.params.items() if name != "metric"}
    recipe = replace(recipe, model=replace(model, params=params))
    # Under transform= the learner sees the target on another scale than the metric does.
    if metric.equals_loss or recipe.loss == metric.blend_loss or recipe.transform:
        return recipe
    recipe = recipe.with_params(metric=describe_metric(context.data.task, metric))
    return replace(recipe, sources=recipe.sources | (metric.sources or {}))


def build_stacker(
    builder: RecipeBuilder, model: Spec, inputs: Inputs, info: MemberInfo, passthrough: bool, features: Spec
) -> tuple[MemberInfo, Recipe]:
    inputs = remove_duplicate_members(inputs)
    recipe = _build_recipe(builder, model, [member.key for member in inputs.values()], passthrough, features)
    return replace(info, inputs=list(inputs)), recipe


def _build_recipe(builder: RecipeBuilder, model: Spec, keys: list[str], passthrough: bool, features: Spec) -> Recipe:
    if passthrough and not _accepts_features(model):
        raise UserError(
            f"stack={model['name']} only weighs members. To pass the features through, use stack=gbm or stack=linear."
        )
    if passthrough and model.get("encoding") == PREDICTIONS:
        model = builder.catalog.load_spec("model", "linear")  # It has the weight per class that features need.
    return attach_metric(builder.build_recipe(model, features, None, keys, passthrough), builder.context)


def _accepts_features(model: Spec) -> bool:
    return model.get("encoding") != PREDICTIONS or get_learner_role(model.get("learner")) == "linear"


@dataclass
class StackLevels:
    """The stackers of `run`. The command's settings for single members, such as bags and filters, do not apply."""

    builder: RecipeBuilder
    entries: list[list[PortfolioEntry]]  # per level, from level 2
    selected_stacker: Spec  # the command's stack=, with its overrides
    passthrough: bool

    def build_recipes(self, level: int, inputs: Inputs) -> list[tuple[MemberInfo, Recipe]]:
        inputs = remove_duplicate_members(inputs)
        keys = [member.key for member in inputs.values()]
        stackers = []
        for entry in self.entries[level - 2]:
            info = MemberInfo(get_stacker_name(entry.title, level), "run")
            stackers.append((replace(info, inputs=list(inputs)), self._build_entry_recipe(entry, keys)))
        return stackers

    def build_outlines(self) -> list[Recipe]:
        """Return the recipes of all levels with a placeholder input, from which to estimate their cost."""
        return [self._build_entry_recipe(entry, [""]) for level in self.entries for entry in level]

    def _build_entry_recipe(self, entry: PortfolioEntry, keys: list[str]) -> Recipe:
        options, columns = self.builder.options, self.builder.context.data.columns
        drop = [name for name in options.drop if ":" in name or match_name(name, columns)]
        builder = self.builder.with_options(MemberOptions(seed=options.seed, drop=drop, device=options.device))
        model = self._load_model(entry)
        passthrough = entry.passthrough or (self.passthrough and _accepts_features(model))
        recipe = _build_recipe(builder, model, keys, passthrough, builder.load_feature_sets(entry.features))
        return replace(recipe, bag=replace(recipe.with_bags(1).bag, **entry.bag))

    def _load_model(self, entry: PortfolioEntry) -> Spec:
        catalog = self.builder.catalog
        stacker_names = catalog.list_choices("stack")
        require_choice("stacker for a level named", entry.model, {*stacker_names, *catalog.list_choices("model")})
        model = catalog.load_spec("stack" if entry.model in stacker_names else "model", entry.model)
        if model.get("encoding") == PREDICTIONS and get_learner_role(model.get("learner")) == "cascade":
            raise UserError("A cascade needs its members in order, so it cannot be a level. Make it with `stack`.")
        if self.selected_stacker.get("name") == entry.model:
            model = self.selected_stacker
        return merge_specs(model, {"name": entry.model, "params": entry.params, "cost": entry.cost})
