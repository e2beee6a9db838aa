"""Hashes the user's code. Every definition counts, except those that the code in use provably cannot reach."""

import ast
import base64
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stackyard.config.specs import Spec
from stackyard.digest import hash_values
from stackyard.errors import UserError, make_unknown_error
from stackyard.store.pickles import VersionedPickler
from stackyard.usercode.file_tracking import TRACE, FileDependencyTracker
from stackyard.usercode.loading import OBJECT, Sources
from stackyard.usercode.objects import ObjectFingerprint

# Code that looks a name up at run time can reach any definition.
_DYNAMIC_LOOKUP = re.compile(
    r"(?<![.\w])(eval|exec|getattr|globals|locals|vars|dir)\(|@\{|__dict__|__subclasses__|\.modules\b|getmembers"
    r"|attrgetter|methodcaller"
)


class _Statement(NamedTuple):
    file: str
    node: ast.stmt


@dataclass
class CodeReader:
    """Adds a hash to each `_target_` that is the user's code, and collects that code in `sources`."""

    file_tracker: FileDependencyTracker
    objects: dict[str, Any]  # from a notebook, by the name that stands for them in the settings
    sources: Sources = field(default_factory=dict)

    def add_fingerprints(self, spec: Any) -> Any:
        if isinstance(spec, list):
            return [self.add_fingerprints(item) for item in spec]
        if not isinstance(spec, dict):
            return spec
        spec = {key: self.add_fingerprints(value) for key, value in spec.items()}
        target = spec.get("_target_", "")
        if target in self.objects:
            return self._add_object_fingerprint(spec, self.objects[target])
        module, _, name = target.rpartition(".")
        if file := self._find_module_file(module):
            defined_names = {
                bound for statement in self._parse_file(file) for bound in _get_bound_names(statement.node)
            }
            if name not in defined_names and "*" not in defined_names:
                raise make_unknown_error(f"function or class in {file} named", name, defined_names)
            return self._add_code_fingerprint(spec, {module}, {name}, [])
        return spec

    def _add_object_fingerprint(self, spec: Spec, value: object) -> Spec:
        fingerprint = ObjectFingerprint(value, lambda module: bool(self._find_module_file(module)))
        buffer = io.BytesIO()
        VersionedPickler(buffer).dump(value)
        self.sources[OBJECT + fingerprint.key] = base64.b64encode(buffer.getvalue()).decode()
        spec = spec | {OBJECT: fingerprint.key}
        return self._add_code_fingerprint(spec, fingerprint.modules, fingerprint.names, fingerprint.strings)

    def _add_code_fingerprint(self, spec: Spec, modules: set[str], names: set[str], strings: list[str]) -> Spec:
        statements = self._select_reachable(self._parse_modules(modules), names)
        packages = {module.split(".")[0] for module in modules.union(*map(_list_imported_modules, statements))}
        libraries = sorted(package for package in packages - {""} if not self._find_module_file(package))
        code_hash = hash_values([(file, ast.unparse(node)) for file, node in statements])
        strings = [*strings, *(value for value in spec.values() if isinstance(value, str))]
        strings += [text for statement in statements for text in _iter_strings(statement.node)]
        spec = spec | {"_code_": code_hash, "_imports_": libraries}
        return spec | {TRACE: self.file_tracker.get_current_trace(hash_values(spec), strings)}

    def _find_module_file(self, module: str) -> str | None:
        if not module:
            return None
        stem = module.replace(".", "/")
        files = f"{stem}.py", f"{stem}/__init__.py"
        return next((file for file in files if (self.file_tracker.directory / file).is_file()), None)

    def _parse_file(self, file: str) -> list[_Statement]:
        path = self.file_tracker.directory / file
        text = self.sources[file] = path.read_text(encoding="utf-8-sig")
        try:
            tree = ast.parse(text, file)
        except SyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}: {error.msg}\n  {(error.text or '').strip()}") from None
        return [_Statement(file, part) for node in tree.body for part in _split_statement(node)]

    def _parse_modules(self, modules: set[str]) -> list[_Statement]:
        """Return the statements of `modules`, of their packages, and of the user's modules that they import."""
        statements_by_file: dict[str, list[_Statement]] = {}
        pending = list(modules)
        while pending:
            module = pending.pop()
            if "." in module:
                pending.append(module.rpartition(".")[0])
            if (file := self._find_module_file(module)) and file not in statements_by_file:
                statements = statements_by_file[file] = self._parse_file(file)
                pending += [name for statement in statements for name in _list_imported_modules(statement)]
        return [statement for file in sorted(statements_by_file) for statement in statements_by_file[file]]

    def _select_reachable(self, statements: list[_Statement], names: set[str]) -> list[_Statement]:
        """Return the statements that may have a side effect, or that bind a name which a selected one mentions.

        A name counts even inside a string, as in `frame.eval("a ** @POWER")`.
        """
        library_names = {
            name
            for statement in statements
            if isinstance(statement.node, ast.Import | ast.ImportFrom)
            if not any(map(self._find_module_file, _list_imported_modules(statement)))
            for name in _get_bound_names(statement.node)
        }
        user_names = {name for statement in statements for name in _get_bound_names(statement.node)} - library_names
        names, previous_count = names | {"*"}, 0
        while True:
            selected = [
                statement
                for statement in statements
                if _get_bound_names(statement.node) & names or not _is_pure_definition(statement.node, user_names)
            ]
            if len(selected) == previous_count:
                return selected
            text = "\n".join(ast.unparse(statement.node) for statement in selected)
            if _DYNAMIC_LOOKUP.search(text):
                return statements
            names |= set(re.findall(r"\w+", text))
            previous_count = len(selected)


def _split_statement(node: ast.stmt) -> list[ast.stmt]:
    """Return one import for each imported name, and nothing for a docstring or for what only a script runs."""
    if isinstance(node, ast.Import):
        return [ast.Import([alias]) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        return node.orelse
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    return [node]


def _get_bound_names(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).split(".")[0] for alias in node.names}
    nested = [_get_bound_names(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
    assigned = {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)}
    return assigned.union(*nested)


def _is_pure_definition(node: ast.stmt, user_names: set[str]) -> bool:
    """Return whether executing `node` only binds a name."""
    if isinstance(node, ast.FunctionDef):
        return not (_may_register(node.decorator_list, user_names) or _contains_call(node.args))
    if isinstance(node, ast.ClassDef):
        if _may_register([*node.decorator_list, *node.bases, *node.keywords], user_names):
            return False
        return all(_is_pure_definition(part, user_names) for child in node.body for part in _split_statement(child))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return all(isinstance(target, ast.Name) for target in targets) and not _contains_call(node)
    return isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)


def _may_register(decorators_and_bases: Sequence[ast.AST], user_names: set[str]) -> bool:
    """Return whether a decorator or base class may store the definition, as any of the user's can."""
    names = set(re.findall(r"\w+", " ".join(map(ast.unparse, decorators_and_bases))))
    return bool(names & user_names) or any("register" in name for name in names)


def _contains_call(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Call) for child in ast.walk(node))


def _list_imported_modules(statement: _Statement) -> list[str]:
    modules = []
    for node in ast.walk(statement.node):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = statement.file.split("/")[: -node.level] if node.level else []
            module = ".".join([*package, *filter(None, [node.module])])
            modules += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return modules


def _iter_strings(node: ast.stmt) -> Iterator[str]:
    for child in ast.walk(node):
        if isinstance(child, ast.Constant) and isinstance(child.value, str):
            yield child.value
