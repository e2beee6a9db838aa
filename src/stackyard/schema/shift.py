"""The derived features that a schema excludes because they differ between train and test."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ShiftedFeatures:
    """Columns of one feature group that predict the target in train and cannot do so in test."""

    group: str  # the name of a link, or of the column that the features are derived from
    columns: tuple[str, ...]
    evidence: str = field(default="", compare=False)
