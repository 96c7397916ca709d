"""Missing values in rows that came out of pandas."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from flintml.serving.cells import as_column
from flintml.serving.table import Rows


def test_pandas_na_is_missing_outside_a_frame_too():
    rows = Rows({"city": as_column(["Oslo", pd.NA]), "age": as_column([pd.NA, 3])}, 2)
    assert rows.values("city").tolist() == ["Oslo", None]
    assert_array_equal(rows.numbers("age"), [np.nan, 3])
