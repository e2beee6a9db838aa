"""A pickler for bundles, whose output loads on older versions of Python, NumPy, pandas and the model libraries.

The libraries' pickles expose internals that change between versions. Here their objects are reduced to lists, NumPy
arrays and the boosters' file formats, and are rebuilt through public constructors.
"""

from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from stackyard.arrays import Array
from stackyard.store.pickles import VersionedPickler

type _Values = Array | ExtensionArray


class PortablePickler(VersionedPickler):
    def reducer_override(self, value: Any) -> Any:
        match value:
            case PurePath():
                return build_path, (value.as_posix(),)
            case np.ndarray() if type(value) is np.ndarray:
                return value.__reduce__()  # The reduction of protocol 5 has changed between versions of NumPy.
            case pd.DataFrame():
                return build_frame, ([_get_values(column) for _, column in value.items()], value.index, value.columns)
            case pd.Series():
                return build_series, (_get_values(value), value.index, value.name)
            case pd.RangeIndex():
                return pd.RangeIndex, (value.start, value.stop, value.step, None, False, value.name)
            case pd.MultiIndex():
                return pd.MultiIndex, (list(value.levels), list(value.codes), None, list(value.names))
            case pd.Index():
                return build_index, (_get_values(value), value.name)
            case pd.Categorical():
                return build_categorical, (value.codes, value.dtype)
            case pd.CategoricalDtype():
                return pd.CategoricalDtype, (value.categories, value.ordered)
            case pd.StringDtype():
                return get_string_dtype, ()
            case ExtensionArray() if isinstance(value.dtype, pd.StringDtype):
                return build_strings, (value.to_numpy(object, na_value=np.nan),)
            case ExtensionArray():
                return build_extension_array, (value.to_numpy(object), str(value.dtype))
        match f"{type(value).__module__}.{type(value).__name__}":  # by name, so that no library is imported
            case "xgboost.core.Booster":
                return build_xgboost_booster, (bytes(value.save_raw("ubj")),)
            case "sklearn.tree._tree.Tree":
                return build_tree, (value.n_features, value.n_classes, value.n_outputs, value.__getstate__())
        return super().reducer_override(value)


def _get_values(values: pd.Series | pd.Index) -> _Values:
    if isinstance(values.dtype, np.dtype):
        return values.to_numpy()
    return values.array


def build_path(path: str) -> Path:
    return Path(path)


def build_frame(columns: list[_Values], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame({number: pd.Series(values, dtype=values.dtype) for number, values in enumerate(columns)})
    frame = frame.set_axis(index) if columns else pd.DataFrame(index=index)
    return frame.set_axis(names, axis=1)


def build_series(values: _Values, index: pd.Index, name: object) -> pd.Series:
    return pd.Series(values, index, values.dtype, name)


def build_index(values: _Values, name: object) -> pd.Index:
    return pd.Index(values, values.dtype, name=name, tupleize_cols=False)


def build_categorical(codes: Array, dtype: pd.CategoricalDtype) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=dtype)


def get_string_dtype() -> object:
    """Return the default dtype of strings: `str` from pandas 3, and `object` before."""
    return pd.Index([""]).dtype


def build_strings(values: Array) -> _Values:
    return _get_values(pd.Series(values, dtype=get_string_dtype()))


def build_extension_array(values: Array, dtype: str) -> ExtensionArray:
    return pd.array(values, dtype)


def build_xgboost_booster(model: bytes) -> object:
    import xgboost

    return xgboost.Booster(model_file=bytearray(model))


def build_tree(feature_count: int, class_counts: Array, output_count: int, state: dict[str, Any]) -> object:
    """Return a scikit-learn `Tree` with the nodes of `state`. Missing fields get the values of a numeric split."""
    tree_type, arguments, stump_state = fit_stump(feature_count).tree_.__reduce__()
    is_leaf = state["nodes"]["left_child"] < 0
    nodes = stump_state["nodes"][is_leaf.astype(int)]
    for name in set(nodes.dtype.names) & set(state["nodes"].dtype.names):
        nodes[name] = state["nodes"][name]
    tree = tree_type(feature_count, class_counts, output_count, *arguments[3:])
    tree.__setstate__(state | {"nodes": nodes})
    return tree


@cache
def fit_stump(feature_count: int) -> Any:
    """Return a fitted tree of one split and two leaves, which shows the layout of the installed scikit-learn."""
    from sklearn.tree import DecisionTreeRegressor

    return DecisionTreeRegressor().fit(np.eye(2, feature_count), [0, 1])
