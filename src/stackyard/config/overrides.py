"""Formats, normalises and parses overrides in Hydra's `key=value` grammar."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from stackyard.config.models import ModelSettings
from stackyard.errors import UserError

# The values of these keys are free text, which needs no Hydra quoting on our command line.
_TEXT_KEYS = re.compile(
    r"input|output|schema|name|note|filter|to|file|oof|test|folds|id|weight|group|against|pseudo|bundle|checksum|metric"
    r"|read\.(train|test|sample)|cv\.pattern"
)
_TEXT_OR_LIST_KEYS = re.compile(r"target|drop|keep|side|cv\.(group|time|series|cuts)")
_MODEL_KEYS = {field.name for field in dataclasses.fields(ModelSettings)} - {"params", "cost", "space"}
# These keys may be absent from the composed config, and need no Hydra `+` on our command line.
_OPEN_KEYS = re.compile(
    rf"related\.|(bag\.jitter|tune\.space|(model|stack)\.space)\b|(model|stack)\.({'|'.join(_MODEL_KEYS)})$"
)
_BARE_WORD = re.compile(r"(?!null$|true$|false$|nan$|inf$)[a-z_][\w.]*", re.ASCII | re.IGNORECASE)


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def escape_interpolations(text: str) -> str:
    """Escape `${`, and the backslashes before it, so that OmegaConf reads a column name such as `${x}` as text."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def render_value(value: object) -> str:
    """Return a Python value in Hydra's override grammar."""
    match value:
        case dict():
            return "{" + ",".join(f"{key}:{render_value(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ",".join(map(render_value, value)) + "]"
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str() | Path() if not _BARE_WORD.fullmatch(str(value)):
            return str(QuotedString(escape_interpolations(str(value)), Quote.single).with_quotes())
    return str(value)


def normalise_override(override: str, is_sweep: bool = False) -> str:
    """Return `override` with the quotes, brackets and `++` that Hydra requires and our command line does not."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"'{override}' is not a setting. Write key=value, as in model=lightgbm.")
    is_unquoted = not value.startswith(("'", '"')) and value != "null" and not (is_sweep and "," in value)
    is_text = _TEXT_KEYS.fullmatch(key) or (_TEXT_OR_LIST_KEYS.fullmatch(key) and not value.startswith("["))
    if is_unquoted and is_text:
        value = render_value(value)
    if key == "features" and not value.startswith("[") and not is_sweep:
        if value in ("", "none", "null"):
            value = "[]"
        elif "," not in value:
            value = f"[{value}]"
    if _OPEN_KEYS.match(key):
        key = "++" + key.replace("*", "$")  # Hydra's grammar allows $ in a key, but not the * of a pattern.
    return f"{key}{equals}{value}"


def parse_override(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        raise UserError(
            f"Cannot read '{override}'. "
            "Put quotes round text with commas, brackets or spaces, as in \"drop=['a b','c(d)']\"."
        ) from None


def expand_sweep(overrides: Sequence[str]) -> list[list[str]]:
    """Return one list of overrides for each combination of the swept values."""
    alternatives = []
    for override in overrides:
        parsed = parse_override(normalise_override(override, is_sweep=True))
        if parsed.is_interval_sweep():
            raise UserError(f"'{override}' is a continuous range. List its values, or use `stackyard tune`.")
        if parsed.is_sweep_override():
            key = override.partition("=")[0]
            alternatives.append([f"{key}={value}" for value in parsed.sweep_string_iterator()])
        else:
            alternatives.append([override])
    return [list(combination) for combination in itertools.product(*alternatives)]


def find_swept_keys(combinations: list[list[str]]) -> list[str]:
    return [get_override_key(values[0]) for values in zip(*combinations, strict=True) if len(set(values)) > 1]
