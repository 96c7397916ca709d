import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.compute.cpu.hashing import RowHasher


@pytest.mark.parametrize("store", [np.asarray, csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_hash_depends_on_the_values_alone(store, dtype):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(40, 9)) * (rng.random((40, 9)) < 0.3)).astype(np.float32)
    x[[0, 7, -1]] = 0
    one_by_one = [RowHasher()(row[None].astype(float))[0] for row in x]
    assert RowHasher()(store(x.astype(dtype))).tolist() == one_by_one


def test_every_kind_of_zero_is_the_same():
    hasher = RowHasher()
    stored_zeros = csr_array(([0.0, 2.0, -0.0], [0, 1, 2], [0, 3]), shape=(1, 3))
    expected = hasher(np.array([[0.0, 2.0, 0.0]]))
    assert hasher(stored_zeros) == hasher(np.array([[-0.0, 2.0, -0.0]])) == expected
    assert hasher(csr_array((1, 3))) == hasher(np.zeros((1, 3)))


def test_similar_rows_get_different_hashes_with_even_bits():
    x = np.array(list(itertools.product([0, 1, -1, 2, 0.5, 1 + 2**-52], repeat=6)))
    hashes = RowHasher()(x)
    assert len(np.unique(hashes)) == len(x)
    ones = np.unpackbits(hashes.view(np.uint8)).reshape(-1, 64).mean(axis=0)
    assert np.abs(ones - 0.5).max() < 0.02


def test_the_rows_are_left_as_they_are():
    x = np.ones((2, 3))
    RowHasher()(x)
    assert (x == 1).all()
