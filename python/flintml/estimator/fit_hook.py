"""The one place where ``flintml.install()`` comes between an estimator and its fit."""

from collections.abc import Callable
from typing import Any, TypeAlias

Fit: TypeAlias = Callable[[Any], Any]  # from a DataFrame to a model

# The hook gets the estimator, its fit and the DataFrame, and returns the model.
hook: Callable[[Any, Fit, Any], Any] | None = None
# It gets an estimator that a pipeline has fitted without calling its fit, and what to say of it.
log: Callable[[Any, str], None] | None = None


def run_fit(estimator: Any, fit: Fit, dataset: Any) -> Any:
    """Call an estimator's own fit, through the hook if there is one."""
    return fit(dataset) if hook is None else hook(estimator, fit, dataset)
