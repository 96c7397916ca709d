"""Hypothesis strategies and settings for the tests of nearest centers, on any device."""

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

quick = settings(
    derandomize=True, deadline=None, database=None, max_examples=60, phases=[Phase.generate]
)
both_storages = pytest.mark.parametrize("store", [np.asarray, csr_array], ids=["dense", "sparse"])
rngs = st.integers(0, 2**32).map(np.random.default_rng)
widths = st.sampled_from([1, 2, 7, 33, 200])
counts = st.sampled_from([1, 2, 5, 17, 70])
