"""The Optuna driver of `tune` and of a budget's search: studies, search spaces and trials."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage

from stackyard.config.models import TuneSettings
from stackyard.config.specs import Spec, merge_specs
from stackyard.digest import derive_seed
from stackyard.errors import UserError
from stackyard.members.recipe import Recipe
from stackyard.store.atomic import write_bytes
from stackyard.store.store import Store

type SearchSpace = dict[str, BaseDistribution]

_STARTUP_TRIALS = 8
_BAG_SPACE: Spec = {"bag.rows": {"low": 0.7, "high": 1.0}, "bag.columns": {"low": 0.7, "high": 1.0}}


def create_memory_study() -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study()


def open_study(store: Store, name: str) -> optuna.Study:
    """Open or create a study in a journal file, which survives a kill and which several commands may share."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = store.get_study_path(name)
    path.parent.mkdir(exist_ok=True)
    lock = store.get_lock(f"study-{name}")  # Optuna's own lock file would outlive a killed process.
    with lock:
        _truncate_damaged_journal(store, path)
        storage = JournalStorage(JournalFileBackend(str(path), lock))  # type: ignore[arg-type]
        return optuna.create_study(storage=storage, study_name=name, load_if_exists=True)


def _truncate_damaged_journal(store: Store, path: Path) -> None:
    """Remove the first damaged line and all later ones. Their trials are proposed again, and reuse the stored fits."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for index, line in enumerate(lines):
        try:
            if line.endswith(b"\n") and "op_code" in json.loads(line):
                continue
        except (ValueError, TypeError):
            pass
        store.report_damage(path)
        write_bytes(path, b"".join(lines[:index]))
        return


def ask_trial(study: optuna.Study, space: SearchSpace, seed: int) -> optuna.Trial:
    """Start a trial, and sample `space` for it with TPE. Studies minimise."""
    # The seed depends on the trial's number, or else a resumed study would propose its first trials again.
    number = sum(trial.state != optuna.trial.TrialState.WAITING for trial in study.get_trials(deepcopy=False))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = optuna.samplers.TPESampler(
            seed=derive_seed(seed, number), n_startup_trials=_STARTUP_TRIALS, multivariate=True, constant_liar=True
        )
        return study.ask(space)


def build_search_space(recipe: Recipe, settings: TuneSettings) -> SearchSpace:
    """Return the distributions of the model's parameters and of the bag settings, whose names start with `bag.`."""
    specs = recipe.model.space | _BAG_SPACE
    specs |= {f"bag.jitter.{name}": {"low": 0.01, "high": 2.0} for name in settings.jitter}
    if settings.replace:
        specs["bag.replace"] = {"choices": [False, True]}
    changes = {name: spec for name, spec in settings.space.items() if name != "bag"}
    changes |= {f"bag.{name}": spec for name, spec in settings.space.get("bag", {}).items()}
    specs = merge_specs(specs, changes)
    return {name: build_distribution(name, spec) for name, spec in specs.items() if spec is not None}


def build_distribution(name: str, spec: Spec | list[str]) -> BaseDistribution:
    try:
        if isinstance(spec, list):
            return CategoricalDistribution(spec)
        if "choices" in spec:
            return CategoricalDistribution(spec["choices"])
        if isinstance(spec["low"], int) and isinstance(spec["high"], int):
            return IntDistribution(**spec)
        return FloatDistribution(**spec)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The search space of '{name}' is {spec}, which cannot be used: {error}\n"
            "Write {low: 0.1, high: 10.0, log: true} or {choices: [a, b]}."
        ) from None


def get_default_values(recipe: Recipe, space: SearchSpace) -> Spec:
    """Return the values of `recipe` that lie in `space`."""
    values = recipe.model.params | {f"bag.{name}": value for name, value in vars(recipe.bag).items()}
    return {name: values[name] for name in space if name in values and _contains_value(space[name], values[name])}


def _contains_value(distribution: BaseDistribution, value: object) -> bool:
    if isinstance(distribution, IntDistribution | FloatDistribution):
        return isinstance(value, int | float) and distribution.low <= value <= distribution.high
    return isinstance(distribution, CategoricalDistribution) and value in distribution.choices


def apply_values(recipe: Recipe, values: Spec) -> Recipe:
    """Return `recipe` with the `values` of a trial."""
    params, bag, jitter = {}, {}, {}
    for name, value in values.items():
        if name.startswith("bag.jitter."):
            jitter[name.removeprefix("bag.jitter.")] = value
        elif name.startswith("bag."):
            bag[name.removeprefix("bag.")] = value
        else:
            params[name] = value
    return replace(recipe.with_params(**params), bag=replace(recipe.bag, **bag, jitter=recipe.bag.jitter | jitter))
