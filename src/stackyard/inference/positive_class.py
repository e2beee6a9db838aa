"""Infers which of two labels is the positive class."""

import re

_NEGATION_PREFIX = re.compile(r"not|non|no|un|in|im|ir|il|dis|ab|didnot|doesnot|didnt|never|without")
_NEGATION_WORDS = {"no", "not", "non", "none"}
_AFFIRMATIVE_LABELS = {"true", "t", "yes", "y", "positive", "pos", "+"}


def infer_positive_class(labels: tuple[str, ...], counts: list[int], target: str, header: str | None) -> int:
    """Return the index of the positive class among the two sorted `labels`.

    In order of precedence it is the class that the sample's `header` names, the larger number, the affirmative label,
    or the class with the lower of `counts`.
    """
    if header is not None and (index := find_named_class(header, target, labels)) is not None:
        return index
    if all(re.fullmatch(r"[+-]?\d+([.,]\d+)?", label) for label in labels):
        return 1
    if (index := find_affirmative_label(labels)) is not None:
        return index
    return int(counts[0] >= counts[1])


def find_named_class(header: str, target: str, labels: tuple[str, ...]) -> int | None:
    """Return the index of the class that a column name such as `churn` or `prob_churn` contains, if there is one."""
    header_text = " ".join(_split_words(header))
    match_lengths = {}
    for index, label in enumerate(labels):
        label_text = " ".join(_split_words(label))
        if len(label_text) > 1 and not label_text[0].isdigit():
            if f" {label_text} " in f" {header_text} " and (header != target or label_text not in ("no", "not")):
                match_lengths[index] = len(label_text)
        # A short label must follow the target's name, because a bare 0 is pandas' default column name.
        elif label_text and header_text == " ".join([*_split_words(target), label_text]):
            match_lengths[index] = 1
    # The longest match wins, because "not spam" contains "spam".
    longest = [index for index, length in match_lengths.items() if length == max(match_lengths.values())]
    return longest[0] if len(longest) == 1 else None


def find_affirmative_label(labels: tuple[str, ...]) -> int | None:
    """Return the index of the one of two `labels` that means yes or that the other negates, if there is one."""
    texts = ["".join(_split_words(label)) for label in labels]
    for index, (text, other_text) in enumerate(zip(texts, texts[::-1], strict=True)):
        is_negated = text and text in other_text and _NEGATION_PREFIX.fullmatch(other_text.replace(text, "", 1))
        if labels[index].casefold() in _AFFIRMATIVE_LABELS or is_negated:
            return index
    is_negative = [bool(_NEGATION_WORDS & set(_split_words(label)[:2])) for label in labels]
    if is_negative[0] == is_negative[1]:
        return None
    return is_negative.index(False)


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
