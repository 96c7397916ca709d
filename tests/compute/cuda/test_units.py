"""Each unit of kernels passes its self-test. They are apart, so that one fault hides no other."""

import pytest

from flintml.compute.cuda import checks
from tests.support import losses  # noqa: F401  It imports every loss.


def name_of(unit):
    return "-".join(getattr(field, "__name__", str(field)) for field in unit)


@pytest.mark.parametrize("unit", [*checks.every_unit()], ids=name_of)
def test_self_test(cuda, unit):
    assert cuda.kernels.trust(unit)
