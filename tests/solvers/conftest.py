import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="package")
def _one_blas_thread():
    """Ranks are threads here, and BLAS's own would only fight them for the cores."""
    with threadpool_limits(1):
        yield
