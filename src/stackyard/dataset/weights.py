"""Sample weights, from a column or from an expression over columns."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import ColumnReader
from stackyard.errors import UserError
from stackyard.schema.kinds import ColumnKind


def read_weights(reader: ColumnReader, expression: str, get_kind: Callable[[str], ColumnKind]) -> Array:
    table = reader.table
    if name := table.find_column(expression):
        values = reader.parse_numbers(name)[0]
    else:
        words = {*re.findall(r"\w+", expression), *re.findall(r"`(.+?)`", expression)}
        names = {word: name for word in sorted(words) if (name := table.find_column(word))}
        frame = pd.DataFrame({word: reader.read_reference(name, get_kind(name))[1] for word, name in names.items()})
        try:
            if re.search(r"__|@", expression):
                raise ValueError("it may hold only columns, numbers and operators")
            values = np.broadcast_to(frame.eval(expression, engine="python"), table.row_count).astype(float)
        except Exception as error:
            raise UserError(
                f"The weight '{expression}' is neither a column of {table.source} nor an expression over its "
                f"columns: {error}.\nPut backticks around a name with spaces. weight=auto forgets an earlier choice."
            ) from None
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise UserError(
            f"{reader.describe_column(expression)}, the weight, must hold a number of 0 or more in every row. "
            "Correct it, or set weight=auto."
        )
    return np.asarray(values)
