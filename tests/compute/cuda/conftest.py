import gc

import pytest

from tests.compute.cuda.devices import open_gpu
from tests.support.standins.cupy.cuda import tally


@pytest.fixture
def cuda():
    with open_gpu() as device:
        yield device
    gc.collect(1)
    assert tally.overruns == 0
