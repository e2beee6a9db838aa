"""Hashes of stackyard's source and the versions of libraries, computed without importing either."""

import ast
import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from stackyard.digest import hash_values

# No value that these compute reaches a fit, except through the settings, which are part of its key.
_INFRASTRUCTURE = ("errors", "console", "keys", "config", "store", "engine", "usercode", "members")
# The data that these produce is part of a fit's key.
_READING = ("io", "inference", "schema", "dataset")
_NUMERIC = ("features", "models")


class _ModuleSummary(NamedTuple):
    code_hash: str
    imports: list[list[str]]  # pairs of a module and a name


def hash_package_source(*modules: str) -> str:
    """Hash the code of stackyard's `modules` and of all that they import, ignoring comments and formatting."""
    return _hash_modules(modules, _is_any_import)


def hash_fitting_source(*modules: str) -> str:
    """Hash the code of `modules` and of the imports that can change a fit's result on the same data."""
    return _hash_modules(modules, _affects_fit)


def _is_any_import(importer: str, module: str, name: str) -> bool:
    return True


def _affects_fit(importer: str, module: str, name: str) -> bool:
    importer_package, package = importer.split(".")[1], module.split(".")[1]
    if package in _READING:
        # A feature or a model may call a parser, directly or through another one. A class only carries data.
        is_class = name[0].isupper() and not name.isupper()
        return importer_package in (*_NUMERIC, *_READING) and not is_class
    return package not in _INFRASTRUCTURE or module == "stackyard.members.recipe"


@cache
def _hash_modules(modules: tuple[str, ...], should_follow: Callable[[str, str, str], bool]) -> str:
    hashes, pending = {}, list(modules)
    while pending:
        importer = pending.pop()
        if importer in hashes or not (summary := _summarize_module(importer)):
            continue
        hashes[importer] = summary.code_hash
        for package, name in summary.imports:
            submodule = f"{package}.{name}"
            module = submodule if name.islower() and _summarize_module(submodule) else package
            if "." in module and should_follow(importer, module, name):
                pending.append(module)
    return hash_values(hashes)


def _get_package_directory() -> Path:
    return Path(__file__).parent


@cache
def _summarize_module(module: str) -> _ModuleSummary | None:
    """Parsing every module would double the time of a cached rerun, so summaries are cached by file content."""
    path = _get_package_directory().joinpath(*module.split(".")[1:]).with_suffix(".py")
    if not path.is_file():
        return None
    source = path.read_bytes()
    cache_path = platformdirs.user_cache_path("stackyard") / "source-1" / hashlib.sha256(source).hexdigest()
    with suppress(OSError, ValueError, TypeError):
        return _ModuleSummary(*json.loads(cache_path.read_bytes()))
    tree = ast.parse(source)
    summary = _ModuleSummary(hash_values(normalize_syntax(tree)), list(_iter_package_imports(tree)))
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps(summary))
    return summary


def _iter_package_imports(tree: ast.Module) -> Iterator[list[str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == "stackyard":
            yield from ([node.module, alias.name] for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.rsplit(".", 1) for alias in node.names if alias.name.startswith("stackyard."))


def normalize_syntax(node: object) -> object:
    """Return a syntax tree as JSON values, without docstrings and exception messages.

    Unlike `ast.dump`, the result is the same on every Python version, because empty fields are omitted.
    """
    if isinstance(node, list):
        return [normalize_syntax(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return ["Raise", normalize_syntax(node.exc.func)]
    if isinstance(node, ast.JoinedStr):  # Python 3.12.0 and 3.12.1 append an empty string to some f-strings.
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    fields = {name: normalize_syntax(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
    return [type(node).__name__, fields]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def find_values(key: str, spec: object) -> list[Any]:
    """Return every value under `key`, at any depth of `spec`."""
    if isinstance(spec, dict):
        return [value for name, value in spec.items() if name == key] + find_values(key, list(spec.values()))
    if isinstance(spec, list):
        return [value for item in spec for value in find_values(key, item)]
    return []


def find_named_modules(spec: object) -> set[str]:
    """Return the modules of the `_target_` entries in `spec`, and the modules that the user's code there imports."""
    targets = {target.rpartition(".")[0] for target in find_values("_target_", spec)}
    return targets.union(*find_values("_imports_", spec)) - {""}


def get_code_versions(modules: set[str]) -> tuple[str, dict[str, str]]:
    """Return the hash of those `modules` that are stackyard's, and the library version of each of the others."""
    package_modules = sorted(module for module in modules if module.startswith("stackyard."))
    libraries = sorted({module.split(".")[0] for module in modules} - {"stackyard"})
    versions = {name: version for name in libraries if (version := get_library_version(name))}
    return hash_fitting_source(*package_modules), versions


@cache
def get_library_version(module: str) -> str | None:
    if module in sys.stdlib_module_names:
        return None
    # Listing the modules of every distribution is slow, so the distribution of the same name is tried first.
    if version := _get_distribution_version(module):
        return version
    return next(filter(None, map(_get_distribution_version, _list_distributions().get(module, []))), None)


_list_distributions = cache(metadata.packages_distributions)


def _get_distribution_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
