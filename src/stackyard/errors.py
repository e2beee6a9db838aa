"""Errors that the user can correct, and the formatting of their messages."""

import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_BARE_VALUE = re.compile(r"(?!null$|true$|false$|nan$|inf$)[a-z_]\w*|0|[1-9]\d*", re.ASCII | re.IGNORECASE)
_MAX_LISTED_CHOICES = 60


class UserError(Exception):
    """An error that is printed without a traceback. Its message names the cause and what to do."""


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `values`, quoted, with an ellipsis if there are more."""
    texts = [repr(str(value)) for value in islice(values, max_count + 1)]
    if len(texts) > max_count:
        texts[-1] = "…"
    return ", ".join(texts)


def format_override(key: str, value: str | Iterable[str]) -> str:
    """Return `key=value` as a message suggests it: quoted for Hydra, and then for the shell."""
    if isinstance(value, str):
        return shlex.quote(f"{key}={_quote_value(value)}")
    return shlex.quote(f"{key}=[{','.join(map(_quote_value, value))}]")


def _quote_value(text: str) -> str:
    if _BARE_VALUE.fullmatch(text):
        return text
    escaped = re.sub(r'(\\*)("|\$\{|$)', lambda match: 2 * match[1] + "\\" * bool(match[2]) + match[2], text)
    return f'"{escaped}"'


def make_unknown_error(what: str, name: object, choices: Iterable[str], advice: str = "") -> UserError:
    """Return the error for a `name` that is not among `choices`. `what` says what it should name, such as "metric"."""
    names = sorted(choices)
    suggestion = "".join(f" Did you mean '{match}'?" for match in get_close_matches(str(name), names, n=1))
    if len(names) > _MAX_LISTED_CHOICES:
        names = [*get_close_matches(str(name), names, 12, cutoff=0), "…"]
    listed = ", ".join(names) or "(none)"
    return UserError(f"There is no {what} '{name}'.{suggestion}\nChoose from: {listed}. {advice}".rstrip())


def require_choice(what: str, name: object, choices: Iterable[str]) -> None:
    names = list(choices)
    if name not in names:
        raise make_unknown_error(what, name, names)
