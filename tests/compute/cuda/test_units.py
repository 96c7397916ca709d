"""Each unit of kernels passes its self-test. They are apart, so that one fault hides no other."""

import pytest

from flintml.compute.cuda import checks


@pytest.mark.parametrize("unit", [*checks.every_unit()], ids=lambda unit: "-".join(map(str, unit)))
def test_self_test(cuda, unit):
    assert cuda.kernels.trust(unit)
