"""What one answer column of a submission holds, and how its values are spelled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnswerColumn:
    target: str
    label: str | None = None  # the class whose probability or indicator the column holds
    spelling: dict[str, str] | None = None  # the submitted text of each label that is not written as in train
    percent: str | None = None  # the suffix, "%" or "", of a column whose numbers are multiplied by 100
    ambiguous: bool = False  # whether the sample has 0 and 1 for two labels, and nothing says which is which
