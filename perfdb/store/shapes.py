"""A shape's stored form: its sizes joined by commas, in the order that its part names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from perfdb.ops import declared_ops


def encode_shapes(shapes: pd.DataFrame) -> list[str]:
    if shapes.columns.empty:
        return [""] * len(shapes)
    columns = [pyarrow.array(shapes[name].to_numpy()).cast(pyarrow.string()) for name in shapes]
    encoded: list[str] = pyarrow.compute.binary_join_element_wise(*columns, ",").to_pylist()
    return encoded


def decode_shapes(encoded: pd.Series, names: Sequence[str], op_name: str) -> pd.DataFrame:
    """Sizes that the op has gained since the rows were stored get their defaults."""
    numbers = np.fromstring(",".join(encoded.tolist()) if names else "", dtype=np.int64, sep=",")
    shapes = pd.DataFrame(numbers.reshape(len(encoded), len(names)), index=encoded.index, columns=list(names))
    op = declared_ops().get(op_name)
    gained = {
        s.name: s.default for s in (op.sizes if op else ()) if s.name not in names and s.default is not None
    }
    return shapes.assign(**gained)
