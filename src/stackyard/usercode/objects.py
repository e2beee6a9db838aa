"""Hashes the behaviour of a notebook's object, without the cell numbers and addresses that its pickle holds."""

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from stackyard.digest import hash_values
from stackyard.usercode.loading import is_installed

_IGNORED_ATTRIBUTES = {
    "_abc_impl",
    "__dict__",
    "__weakref__",
    "__doc__",
    "__module__",
    "__slotnames__",
    "__firstlineno__",
}


class ObjectFingerprint:
    """Traverses an object as pickling does, so that `key` covers everything that a worker receives by value.

    What is pickled by reference is collected in `modules`, with the `names` that may be looked up in them.
    """

    def __init__(self, value: object, is_user_module: Callable[[str], bool]) -> None:
        self.modules, self.names, self.strings = set[str](), set[str](), list[str]()
        self._is_user_module, self._ancestor_ids = is_user_module, list[int]()
        self.key = hash_values(self._describe_value(value))

    def _describe_value(self, value: object) -> object:
        if isinstance(value, str):
            self.strings.append(value)
        if value is None or value is ... or isinstance(value, str | int | float | complex | bytes):
            return repr(value)
        if id(value) in self._ancestor_ids:
            return f"cycle {self._ancestor_ids.index(id(value))}"
        self._ancestor_ids.append(id(value))
        description = self._describe_composite(value)
        self._ancestor_ids.pop()
        return description

    def _describe_composite(self, value: Any) -> object:
        if type(value) in (list, tuple):
            return [self._describe_value(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(map(self._describe_value, value), key=str)
        if type(value) in (dict, types.MappingProxyType):
            return self._describe_value([list(pair) for pair in value.items()])
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, types.CodeType):
            self.names.update(value.co_names)
            return [value.co_code.hex(), value.co_names, value.co_varnames, self._describe_value(value.co_consts)]
        if inspect.isfunction(value) or inspect.isclass(value):
            return self._describe_definition(value)
        if isinstance(value, property):
            return self._describe_value(value.fget)
        if isinstance(value, staticmethod | classmethod):
            return self._describe_value(value.__func__)
        return self._describe_instance(value)

    def _describe_definition(self, value: Any) -> object:
        name, module = value.__qualname__, sys.modules.get(value.__module__ or "")
        is_importable = module is not None and module.__name__ != "__main__" and "<" not in name
        if is_importable and (
            is_installed(getattr(module, "__file__", None)) or self._is_user_module(value.__module__)
        ):
            self.modules.add(value.__module__)
            self.names.update(name.split("."))
            return f"{value.__module__}.{name}"
        if inspect.isclass(value):
            attributes = {key: item for key, item in vars(value).items() if key not in _IGNORED_ATTRIBUTES}
            return [value.__name__, self._describe_value([value.__bases__, attributes])]
        code_objects, names = [value.__code__], set()
        for code in code_objects:
            names |= set(code.co_names)
            code_objects += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        global_values = {key: value.__globals__[key] for key in sorted(names) if key in value.__globals__}
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return self._describe_value([value.__code__, *defaults, vars(value), global_values, closure_values])

    def _describe_instance(self, value: Any) -> object:
        if type(value).__module__.split(".")[0] in ("numpy", "pandas") and hasattr(value, "shape"):
            import joblib

            return joblib.hash(value)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # such as a function with `lru_cache`
            return self._describe_value(wrapped)
        try:
            reduced = value.__reduce_ex__(2)
        except TypeError:  # Only cloudpickle can serialize it, and such types hold no code or data of the user's.
            return type(value).__qualname__
        if isinstance(reduced, str):
            return reduced
        return self._describe_value([*reduced[:3], *(list(items or ()) for items in reduced[3:5])])
