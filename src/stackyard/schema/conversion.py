"""Converts the schema's dataclasses to and from plain values and YAML, by their type annotations."""

import dataclasses
import re
import types
import typing
from collections.abc import Iterator
from enum import Enum
from typing import Any

import yaml

from stackyard.errors import UserError, make_unknown_error

type Plain = dict[str, Plain] | list[Plain] | str | int | float | bool | None

_BOOLEANS = {"true": True, "false": False}
_TYPE_NAMES: dict[object, str] = {str: "text", int: "an integer", float: "a number", bool: "true or false"}


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar except null as text, so that columns named `no`, `007` or `2024-01-31` keep their names."""

    yaml_implicit_resolvers: typing.ClassVar[dict[str, Any]] = {}


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:~|null|)$"), ["~", "n", ""])


def to_plain(value: object) -> Any:
    """Return `value` as dicts, lists and scalars, without the dataclass fields that have their default."""
    if dataclasses.is_dataclass(value):
        items = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: to_plain(item) for field, item in items if item != _get_default(field)}
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value.value if isinstance(value, Enum) else value


def from_plain[T](cls: type[T], value: object, path: str = "") -> T:
    """Build the dataclass `cls` from plain values. Absent and null keys take their defaults.

    Raises UserError, which names the key's path, for an unknown key or a value of the wrong type.
    """
    mapping = _require_mapping(value, path)
    hints = typing.get_type_hints(cls)
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    arguments = {}
    for key, item in mapping.items():
        if key not in fields:
            raise make_unknown_error(f"key in {path or 'the schema'} named", key, fields)
        if item is not None:
            arguments[key] = _convert_value(hints[key], item, f"{path}.{key}".lstrip("."))
    for name, field in fields.items():
        if name not in arguments and _get_default(field) is dataclasses.MISSING:
            raise UserError(f"{path} in the schema needs the key '{name}'.")
    return cls(**arguments)


def parse_yaml(text: str, source: str) -> dict[str, Any]:
    """Return the mapping in `text`. `source` names it in error messages."""
    try:
        content = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None
    return _require_mapping(content or {}, source)


def format_yaml(value: object) -> str:
    """Return `value` as YAML in which lists of scalars are wrapped, so that hundreds of columns take a few lines."""
    return yaml.dump(to_plain(value), Dumper=_CompactDumper, sort_keys=False, allow_unicode=True, width=110)


class _CompactDumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict | list) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        is_short = len(data) <= 2 and not any(isinstance(item, dict | list) for item in data.values())
        return self.represent_mapping("tag:yaml.org,2002:map", data, flow_style=is_short)


_CompactDumper.add_representer(list, _CompactDumper.represent_list)
_CompactDumper.add_representer(dict, _CompactDumper.represent_dict)


def find_differences(before: Plain, after: Plain, path: str = "") -> Iterator[str]:
    """Yield the dotted path of each key whose value differs. Lists are compared as a whole."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from find_differences(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
    elif before != after:
        yield path


def _get_default(field: dataclasses.Field[Any]) -> object:
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()


def _require_mapping(value: object, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{path or 'The schema'} must be a mapping of keys to values; got {value!r:.80}.")
    return value


def _convert_value(annotation: Any, value: object, path: str) -> object:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        (inner,) = (argument for argument in arguments if argument is not types.NoneType)
        return None if value is None else _convert_value(inner, value, path)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert_value(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(items))
    if origin is dict:
        return {
            _convert_value(arguments[0], key, path): _convert_value(arguments[1], item, f"{path}.{key}")
            for key, item in _require_mapping(value, path).items()
            if item is not None
        }
    if dataclasses.is_dataclass(annotation):
        return from_plain(annotation, value, path)  # type: ignore[arg-type]
    if issubclass(annotation, Enum):
        choices = [member.value for member in annotation]
        if value not in choices:
            raise make_unknown_error(f"choice for {path} named", value, choices)
        return annotation(value)
    try:
        if isinstance(value, str | int | float):
            if annotation is bool:
                return _BOOLEANS[str(value).lower()]
            return annotation(str(value))
    except (KeyError, ValueError):
        pass
    raise UserError(f"{path} in the schema must be {_TYPE_NAMES[annotation]}; got {value!r:.80}.")
