"""The kinds of member."""

from enum import StrEnum


class Origin(StrEnum):
    """The stage that created a member."""

    RUN = "run"
    TRAIN = "train"
    TRIAL = "trial"
    TUNE = "tune"
    STACK = "stack"
    BLEND = "blend"
    CASCADE = "cascade"  # a step of a cascade, retrained on the rows that reach it
    SUBMIT = "submit"  # a postprocessed copy of the submitted member
    INTERIM = "interim"  # the stack of a submission that a budgeted run wrote before it ended
    IMPORT = "import"
