"""The kinds of column."""

from enum import StrEnum


class ColumnKind(StrEnum):
    """The type of a column. Categories, codes, names and texts are all held as pandas categoricals."""

    ID = "id"
    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    CODE = "code"  # a compound code such as B/0/P
    NAME = "name"
    TEXT = "text"
