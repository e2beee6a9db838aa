"""Derives a member's name from the overrides of the command that creates it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stackyard.config.overrides import get_override_key
from stackyard.digest import hash_values
from stackyard.members.kinds import Origin
from stackyard.members.registry import MemberInfo

_MEMBER_KEYS = re.compile(
    r"(model\.|stack\.|blend\.|bag\.|features|extra\.|pseudo)|(seed|drop|keep_id|filter|transform|"
    r"postprocess|refit|members|exclude|best|passthrough|retrain|device)$"
)
_KEY_ABBREVIATIONS = {"features": "", "bag.count": "bags", "extra.file": "extra"}
_AMBIGUOUS_CHARACTER = re.compile(r"[^\w.,=\[\]'\"*{}:/ -]", re.ASCII)  # Two overrides could give one name.
_MAX_NAME_LENGTH = 80


@dataclass(frozen=True)
class Overrides:
    items: list[str]

    def has_key(self, key: str) -> bool:
        return any(re.match(rf"\+*{re.escape(key)}=", override) for override in self.items)

    def make_member_info(
        self,
        base: str,
        origin: str,
        plain: bool = False,
        entry_overrides: Sequence[str] = (),
        swept_keys: Sequence[str] = (),
    ) -> MemberInfo:
        """Name a member `base`, followed by the overrides that affect it unless `plain` is True.

        `entry_overrides` are those of a portfolio entry. The leaderboard shows them, and the name does not.
        """
        changes = [item.lstrip("+") for item in self.items if _MEMBER_KEYS.match(get_override_key(item))]
        named_changes = sorted(
            change for change in changes if not plain and _is_part_of_name(change, origin, swept_keys)
        )
        name = "-".join([base, *filter(None, map(_abbreviate_override, named_changes))])
        if len(name) > _MAX_NAME_LENGTH or any(map(_AMBIGUOUS_CHARACTER.search, named_changes)):
            name = f"{name[: _MAX_NAME_LENGTH - 10].rstrip('.')}-{hash_values(sorted(changes))[:6]}"
        return MemberInfo(name, origin, " ".join([*entry_overrides, *changes]))


def _is_part_of_name(override: str, origin: str, swept_keys: Sequence[str]) -> bool:
    """Return False for `bag.count=1`, and for any bag count of a study's winners, unless the count is swept."""
    if get_override_key(override) != "bag.count" or "bag.count" in swept_keys:
        return True
    return override != "bag.count=1" and origin != Origin.TUNE


def _abbreviate_override(override: str) -> str:
    """Return `rows_0.6` for `bag.rows=0.6`."""
    key, _, value = override.partition("=")
    text = f"{_KEY_ABBREVIATIONS.get(key, key.rpartition('.')[2])}_{value}".translate(str.maketrans(",-*", "+mx"))
    return re.sub(r"[^\w.+]+", "_", text, flags=re.ASCII).strip("_.")
