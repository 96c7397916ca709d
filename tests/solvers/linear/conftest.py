import pytest

from flintml.solvers.linear import iterative


@pytest.fixture(params=["newton", "reused-hessian", "l-bfgs"])
def method(request, monkeypatch):
    """Solve small data by each of the methods, which the data's shape would otherwise choose."""
    lifetime = {"newton": 1, "reused-hessian": 8, "l-bfgs": None}[request.param]
    monkeypatch.setattr(iterative, "_hessian_lifetime", lambda *shape: lifetime)
