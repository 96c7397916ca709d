"""Each module of kernels passes its self-test. They are apart, so that one fault hides no other."""

import pytest

from flintml.compute.cuda import checks
from tests.support import losses  # noqa: F401  It imports every loss.


def name_of(module):
    return "-".join(getattr(field, "__name__", str(field)) for field in module)


@pytest.mark.parametrize("module", [*checks.every_module()], ids=name_of)
def test_self_test(cuda, module):
    assert cuda.kernels.verify(module)
