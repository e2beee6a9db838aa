"""Pickles code objects, such as a notebook's functions, with their source.

Bytecode from another Python version can crash the interpreter, so there the source is compiled instead.
"""

import ast
import dis
import inspect
import linecache
import marshal
import pickle
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from stackyard.errors import UserError

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_WRAPPER = "_wrapper_"
# These depend on the statements around a function, not on what the function does.
_IGNORED_OPERATIONS = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}
# A worker has no notebook cells to read, and pickles the code that it loaded again as part of a model.
_loaded_sources: dict[CodeType, str | None] = {}


class PythonVersionError(UserError):
    def __init__(self, what: str, python_version: str) -> None:
        super().__init__(
            f"{what} was stored as bytecode of Python {python_version}, without its source, and this is Python "
            f"{PYTHON_VERSION}. Use Python {python_version}, or train the member again on {PYTHON_VERSION}."
        )


def reduce_code(code: CodeType) -> tuple[Any, ...]:
    source = _loaded_sources.get(code) or _find_source(code, "".join(linecache.getlines(code.co_filename)))
    return load_code, (PYTHON_VERSION, marshal.dumps(code), source, code.co_name, code.co_filename)


def load_code(python_version: str, bytecode: bytes, source: str | None, name: str, filename: str) -> CodeType:
    code: CodeType
    if python_version == PYTHON_VERSION:
        code = marshal.loads(bytecode)
    elif source is None:
        raise PythonVersionError(f"The function '{name}'", python_version)
    else:
        try:
            code = _compile_function(source, name, filename)
        except SyntaxError as error:
            raise UserError(
                f"The function '{name}' was written for Python {python_version} and does not compile on Python "
                f"{PYTHON_VERSION}: {error.msg}. Use Python {python_version}, or rewrite it and train again."
            ) from None
    _loaded_sources[code] = source
    return code


def load_pickle_of_version(python_version: str, content: bytes) -> Any:
    """Load a pickle that holds bytecode without source, if this is the Python version that wrote it."""
    if python_version != PYTHON_VERSION:
        raise PythonVersionError("A function from a notebook", python_version)
    return pickle.loads(content)


@lru_cache(maxsize=256)
def _find_source(code: CodeType, file_text: str) -> str | None:
    """Return source that compiles to the instructions of `code`, or None if `file_text` has no such function."""
    try:
        tree = ast.parse(file_text)
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda | ast.FunctionDef) and getattr(node, "name", "<lambda>") == code.co_name:
            source = _wrap_function(node, code.co_freevars)
            try:
                if _describe_code(_compile_function(source, code.co_name, "")) == _describe_code(code):
                    return source
            except SyntaxError:  # A namesake declares other nonlocal variables.
                continue
    return None


def _wrap_function(node: ast.Lambda | ast.FunctionDef, free_variables: tuple[str, ...]) -> str:
    """Return the definition inside a function that binds `free_variables`, so that they compile to closure cells."""
    # Defaults and decorators belong to the function object, which is pickled separately.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    wrapper = ast.parse(f"def {_WRAPPER}({', '.join(free_variables)}): pass").body[0]
    assert isinstance(wrapper, ast.FunctionDef)
    if isinstance(node, ast.Lambda):
        wrapper.body = [ast.Expr(node)]
    else:
        node.decorator_list = []
        wrapper.body = [node]
        if node.name not in free_variables:  # A recursive call must look the name up among the globals.
            wrapper.body.insert(0, ast.Global([node.name]))
    return ast.unparse(wrapper)


def _compile_function(source: str, name: str, filename: str) -> CodeType:
    module = compile(source, f"<stored source of {filename}>", "exec", dont_inherit=True)
    return next(code for code in _iter_nested_code(module) if code.co_name == name)


def _iter_nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _iter_nested_code(constant)


def _describe_code(code: CodeType) -> list[object]:
    """Return the signature and instructions of `code`, without line numbers and jump offsets."""
    description: list[object] = [inspect.getargs(code), code.co_freevars]
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            description.append(_describe_code(instruction.argval))
        elif instruction.opcode in dis.hasjrel:
            description.append(instruction.opname)
        elif instruction.opname not in _IGNORED_OPERATIONS:
            description.append((instruction.opname, instruction.argval))
    return description
