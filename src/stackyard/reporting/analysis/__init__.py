"""Tables, figures and the report, all computed from stored predictions."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from stackyard.members.context import Context

_MODULES = ("data", "train_test", "members", "stack", "errors", "finals", "forecasts", "history", "figures")


def _collect_functions() -> dict[str, Callable[..., Any]]:
    modules = [importlib.import_module(f"{__name__}.{module}") for module in _MODULES]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


class Analysis:
    """Every public function of this package, bound to one competition: `analysis.fold_scores()`.

    A function that takes a member's `name` defaults to the member that would be submitted.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    def __dir__(self) -> list[str]:
        return sorted(_collect_functions())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in _collect_functions():
            raise AttributeError(f"There is no analysis '{name}'. Choose from: {', '.join(dir(self))}.")
        function = _collect_functions()[name]
        return functools.update_wrapper(functools.partial(function, self._context), function)
