"""The settings under `read`."""

from dataclasses import dataclass

from stackyard.errors import require_choice


@dataclass
class ReadSettings:
    train: str | None = None
    test: str | None = None
    sample: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    dayfirst: bool | None = None

    def __post_init__(self) -> None:
        require_choice("read.decimal", self.decimal or "point", ["point", "comma"])
