"""Submits the order of each query's items, for a sample that has a query and an item column and no score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.submission import SubmissionForm
from stackyard.errors import UserError
from stackyard.io.ids import find_id_indices
from stackyard.io.tables import Table
from stackyard.metrics.decisions import Decider, Decision
from stackyard.schema.schema import RowMatch, SubmissionSchema

RANKED_MATCHES = (RowMatch.RANKED_ROWS, RowMatch.RANKED_LISTS)


@dataclass(frozen=True)
class RankedForm(SubmissionForm):
    """`copied` holds the query and the item of each test row, and `order` sorts those rows by the sample's queries."""

    as_lists: bool = False

    def fill_submission(self, decider: Decider, predictions: Array, decision: Decision) -> pd.DataFrame:
        self.check_predictions(predictions)
        query_name, item_name = self.header
        rows = pd.DataFrame(self.copied).iloc[self.order]
        rows = rows.iloc[np.lexsort((-predictions[self.order, -1], pd.factorize(rows[query_name])[0]))]
        if not self.as_lists:
            return rows.reset_index(drop=True)
        k = decider.metric.options.get("k")
        lists = rows.groupby(query_name, sort=False)[item_name].agg(lambda items: " ".join(items.iloc[:k]))
        return lists.reset_index()


def build_ranked_form(submission: SubmissionSchema, test: Table, sample: Table | None = None) -> RankedForm:
    """Return the form for the rows of `test`, with the queries in the order of `sample` if there is one."""
    columns = {name: test.get_text(test.require_column(source)) for name, source in (submission.copied or {}).items()}
    if len(columns) != 2:
        raise UserError(
            f"`rows: {submission.rows}` in the schema needs two `copied` columns: the query, then the item."
        )
    query_name = next(iter(columns))
    positions, queries = pd.factorize(columns[query_name])
    if sample is not None:
        sample_queries = sample.get_text(sample.require_column(query_name)).drop_duplicates()
        indices = find_id_indices(pd.Series(queries), sample_queries)
        if len(queries) != len(sample_queries) or (indices < 0).any():
            raise UserError(f"{sample.source} and {test.source} have different '{query_name}' values. Download both.")
        positions = indices[positions]
    order = np.argsort(positions, kind="stable")
    as_lists = submission.rows == RowMatch.RANKED_LISTS
    return RankedForm(list(columns), None, {}, False, (), pd.Series(order), order, columns, as_lists=as_lists)
