import pytest


def assert_same_end(resumed, undisturbed):
    """The histories differ, since a resumed solve's starts at its checkpoint."""
    assert (resumed.iterations, resumed.converged) == (
        undisturbed.iterations,
        undisturbed.converged,
    )
    assert resumed.objective == pytest.approx(undisturbed.objective)
