"""The settings under `cv`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from stackyard.config.specs import require_setting


class FoldKind(StrEnum):
    AUTO = "auto"
    PLAIN = "plain"
    STRATIFIED = "stratified"
    GROUPED = "grouped"
    STRATIFIED_GROUPED = "stratified_grouped"
    TIME = "time"
    FORECAST = "forecast"
    COLUMN = "column"
    FILE = "file"


@dataclass
class FoldSettings:
    kind: str = "auto"  # a `FoldKind`
    folds: int = 5
    repeats: int = 1
    seed: int = 0
    group: str | None = None
    pattern: str | None = None
    time: str | None = None
    gap: int = 0
    column: str | None = None
    file: str | None = None
    series: Any = None  # one name or a list, a union that OmegaConf cannot declare
    horizon: int | None = None
    cuts: Any = None  # one time or a list

    def __post_init__(self) -> None:
        if isinstance(self.series, str | int):
            self.series = [self.series]
        if isinstance(self.cuts, str | int):
            self.cuts = [self.cuts]
        require_setting(self.horizon is None or self.horizon >= 1, f"cv.horizon={self.horizon}: use 1 or more periods.")
        require_setting(self.folds >= 2, f"cv.folds={self.folds} leaves nothing to score on. Use 2 or more.")
        require_setting(self.repeats >= 1 and self.gap >= 0, "cv.repeats must be 1 or more, and cv.gap 0 or more.")

    @property
    def requires_forecast(self) -> bool:
        return self.kind == FoldKind.FORECAST or self.series is not None or bool(self.horizon or self.cuts)

    @property
    def allows_forecast(self) -> bool:
        """Whether the settings leave the choice of folds to inference."""
        is_overridden = self.group or self.time or self.file or self.column or self.gap or self.repeats > 1
        return self.kind == FoldKind.AUTO and not is_overridden
