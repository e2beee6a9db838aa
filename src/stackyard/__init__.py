"""Bagged, stacked and blended submissions for tabular competitions."""

from typing import TYPE_CHECKING, Any

from stackyard.errors import UserError

if TYPE_CHECKING:
    from stackyard.workspace import Workspace

__all__ = ["UserError", "Workspace"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `stackyard --help` and the workers start quickly.
    if name == "Workspace":
        from stackyard.workspace import Workspace

        return Workspace
    raise AttributeError(f"module 'stackyard' has no attribute {name!r}")
