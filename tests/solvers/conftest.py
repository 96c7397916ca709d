import os
import zlib

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="package")
def _one_blas_thread():
    """Ranks are threads here, and BLAS's own would only fight them for the cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def seeds(request):
    """Gives so many seeds of this test's own, or ``FLINTML_TEST_SEEDS`` times as many."""
    first, factor = zlib.crc32(request.node.name.encode()), os.environ.get("FLINTML_TEST_SEEDS", 1)
    return lambda count: range(first, first + count * int(factor))
