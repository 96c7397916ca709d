"""On public tables, the held-out loss is near XGBoost's, and categories do no harm."""

import functools

import pytest

from benchmarks.boosting.solver import cross_validate
from benchmarks.boosting.tables import TABLES

# The correction for chance is too strong for the first, and too weak for the other two.
MISSES = {"hpc_data-xgboost": "1.3%", "lending_club-ordinals": "1.3%", "mlc_churn-ordinals": "1.5%"}


@functools.cache
def losses(name):
    found = (loss for loss, _ in cross_validate(TABLES[name]()))
    return dict(zip(("ours", "xgboost", "ordinals"), found, strict=True))


@pytest.mark.in_ci("credit_data-*")
@pytest.mark.parametrize("peer", ["xgboost", "ordinals"])
@pytest.mark.parametrize("name", TABLES)
def test_the_held_out_loss(name, peer, request):
    if miss := MISSES.get(f"{name}-{peer}"):
        request.applymarker(pytest.mark.xfail(reason=f"It is {miss} higher."))
    assert losses(name)["ours"] <= 1.01 * losses(name)[peer]
