"""The traits of a table's texts, which the `when` of a portfolio entry may test."""

from stackyard.dataset.columns import TEXT_KINDS
from stackyard.dataset.competition import Competition
from stackyard.features.words.texts import compute_mean_text_length, find_free_text_columns, find_text_pairs


def count_texts(data: Competition) -> dict[str, int]:
    """Return the number of `texts` and of `pairs` of them, their total `letters`, and the mean `text_length` of the
    longest column. All are 0 if no column needs text models."""
    pair_count = len(find_text_pairs(data))
    text_count = pair_count or len(find_free_text_columns(data))
    columns = [data.columns[name] for name in data.get_feature_names(*TEXT_KINDS) if text_count]
    return {
        "texts": text_count,
        "pairs": pair_count,
        "letters": int(sum(column.character_count for column in columns)),
        "text_length": int(max((compute_mean_text_length(column) for column in columns), default=0)),
    }
