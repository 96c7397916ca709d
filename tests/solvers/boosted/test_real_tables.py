"""On public tables, the held-out loss is near XGBoost's, and categories do no harm."""

import pytest

from benchmarks.boosting.solver import cross_validate
from benchmarks.boosting.tables import TABLES


@pytest.mark.in_ci("credit_data")
@pytest.mark.parametrize("name", TABLES)
def test_the_held_out_loss(name):
    (ours, _), (xgboosts, _), (with_ordinals, _) = cross_validate(TABLES[name]())
    assert ours <= 1.01 * xgboosts
    assert ours <= 1.01 * with_ordinals
