import functools

import pytest

from tests.integration.faults import fits
from tests.integration.faults.inject import planted


@pytest.fixture
def df(spark):
    return fits.rows(spark)


@pytest.fixture(scope="package")
def undisturbed(spark):
    """The model of ``df`` from one of the makers in ``fits``."""
    return functools.cache(lambda make: make().fit(fits.rows(spark)))


@pytest.fixture
def plant(shared_path):
    return functools.partial(planted, shared_path / "faults")


@pytest.fixture(scope="module")
def inherited(spark):
    """Spark keeps the idle workers of earlier tests for a minute."""
    return fits.workers()


@pytest.fixture(autouse=True)
def nothing_left_behind(inherited, undisturbed):
    undisturbed(fits.kmeans)  # which also starts the workers and compiles the kernels
    yield
    assert fits.wait_for_no_leftovers(inherited) == []
