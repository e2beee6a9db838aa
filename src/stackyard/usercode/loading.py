"""Turns `_target_` entries into objects, taking the user's own modules from their stored source."""

import base64
import functools
import inspect
import linecache
import pickle
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from stackyard.config.specs import Spec
from stackyard.errors import UserError

Sources = dict[str, str]
"""The text of the user's files, by path within the competition directory."""

OBJECT = "_object_"
"""Marks a notebook's object. Its pickle is in `Sources` under `OBJECT + key` while a command runs."""

_active_sources: list[Sources] = []
_INSTALL_DIRECTORIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), str(Path(__file__).parent))


def is_installed(file: str | None) -> bool:
    """Return whether `file` belongs to Python, to a library or to stackyard, and so has a version."""
    return not file or file.startswith(_INSTALL_DIRECTORIES) or "site-packages" in file or "dist-packages" in file


class _SourceImporter(MetaPathFinder, Loader):
    def __init__(self, sources: Sources, directory: Path) -> None:
        self.sources, self.directory = sources, directory

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        if f"{stem}.py" in self.sources:
            return ModuleSpec(fullname, self, origin=f"{stem}.py")
        if any(file.startswith(f"{stem}/") for file in self.sources):
            return ModuleSpec(fullname, self, origin=f"{stem}/__init__.py", is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__spec__ and module.__spec__.origin)
        text = self.sources.get(file, "")
        module.__file__ = str(self.directory / file)
        # Tracebacks then quote the stored source, also on a worker that has no such file.
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        exec(compile(text, file, "exec"), module.__dict__)


@contextmanager
def enable_imports(sources: Sources, directory: Path) -> Iterator[None]:
    """Serve imports from `sources`, and unload the user's modules on exit so that no later edit is missed."""
    importer = _SourceImporter(sources, directory)
    roots = {file.removesuffix(".py").split("/")[0] for file in sources}
    shadowed = {name: sys.modules.pop(name) for name in list(sys.modules) if roots and name.split(".")[0] in roots}
    earlier_modules = set(sys.modules) if sources else None
    sys.meta_path.insert(0, importer)
    _active_sources.append(sources)
    try:
        yield
    finally:
        _active_sources.remove(sources)
        sys.meta_path.remove(importer)
        for name in set(sys.modules) - earlier_modules if earlier_modules else ():
            if getattr(sys.modules[name], "__dict__", {}).get("__loader__") is importer or find_external_source(name):
                del sys.modules[name]
        sys.modules.update(shadowed)


def find_external_source(module: str) -> str | None:
    """Return the file of `module` if it is the user's and was not imported from the stored source."""
    attributes = getattr(sys.modules.get(module), "__dict__", {})
    file = str(attributes.get("__file__") or "")
    if is_installed(file) or isinstance(attributes.get("__loader__"), _SourceImporter):
        return None
    return file if file.endswith(".py") and Path(file).is_absolute() else None


def instantiate_spec(spec: Any, **extra: Any) -> Any:
    """Build a class with its keys as arguments, or bind them to a function. Keys like `_code_` are skipped."""
    if isinstance(spec, list):
        return [instantiate_spec(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    arguments = {key: instantiate_spec(value) for key, value in spec.items() if not is_marker(key)} | extra
    if "_target_" not in spec:
        return arguments
    target = _resolve_target(spec)
    if inspect.isclass(target) or "_args_" in spec:
        return target(*instantiate_spec(spec.get("_args_", [])), **arguments)
    return functools.partial(target, **arguments) if arguments else target


def is_marker(key: object) -> bool:
    return isinstance(key, str) and key.startswith("_") and key.endswith("_")


def load_objects(sources: Sources) -> dict[str, object]:
    """Return the notebook objects in `sources`, by key."""
    keys = [name.removeprefix(OBJECT) for name in sources if name.startswith(OBJECT)]
    return {key: pickle.loads(base64.b64decode(sources[OBJECT + key])) for key in keys}


def _resolve_target(spec: Spec) -> Any:
    name = spec["_target_"]
    if OBJECT in spec:
        pickled = _active_sources[-1].get(OBJECT + spec[OBJECT])
        if pickled is None:
            raise UserError(f"'{name}' was defined in a notebook and is not stored here. Train the member again there.")
        return pickle.loads(base64.b64decode(pickled))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"Cannot load '{name}': {error}. Check its spelling, or install its library.") from error
