"""Logs who ran each fit, and hands MLlib those that flintml refuses.

For pyspark's estimators it wraps ``_fit`` and not ``fit``, which MLflow's autologging patches
and puts back at will.
"""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pyspark.ml import Estimator, Pipeline

from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.estimator import fit_hook
from flintml.redirect.names import REPLACED
from flintml.spark.classic.stock_models import stock_estimator
from flintml.spark.stock_errors import also
from flintml.subclasses import all_subclasses

_originals: dict[Any, Callable] = {}
_lock = threading.Lock()
_fitting: ContextVar[Any] = ContextVar("fitting", default=None)  # the estimator that will log


def wrap_all() -> None:
    """Set flintml's hook, and wrap those of pyspark's estimators that are not wrapped yet."""
    with _lock:
        fit_hook.hook = functools.partial(_logged, ours=True)
        with_mixins = {base for cls in all_subclasses(Estimator) for base in cls.__mro__}
        fit_hook.log = _log
        for cls in with_mixins - _originals.keys() - {Estimator}:
            # A pipeline's stages have their own lines.
            if (
                "_fit" in vars(cls)
                and cls.__module__.startswith("pyspark.")
                and cls is not Pipeline
            ):
                _originals[cls] = vars(cls)["_fit"]
                cls._fit = _wrapped(_originals[cls])


def unwrap_all() -> None:
    with _lock:
        fit_hook.hook = fit_hook.log = None
        for cls, fit in _originals.items():
            cls._fit = fit
        _originals.clear()


def _wrapped(stock_fit: Callable) -> Callable:
    @functools.wraps(stock_fit)
    def _fit(self: Any, dataset: Any) -> Any:
        return _logged(self, functools.partial(stock_fit, self), dataset, ours=False)

    return _fit


def _logged(estimator: Any, fit: fit_hook.Fit, dataset: Any, ours: bool) -> Any:
    if _fitting.get() is estimator:  # It has called its base class's, or been handed over.
        return fit(dataset)
    token = _fitting.set(estimator)
    started = time.perf_counter()
    who = "flintml" if ours else "stock MLlib"
    try:
        model = fit(dataset)
    except BaseException as error:
        if ours and _may_suit_mllib(estimator, dataset, error):
            return _fit_with_mllib(estimator, dataset, error)
        _log(estimator, f"failed in {who} ({time.perf_counter() - started:.2f} s)")
        raise
    finally:
        _fitting.reset(token)
    seconds = time.perf_counter() - started
    _log(estimator, f"was fitted by {who} ({seconds:.2f} s){_remark(estimator, model, ours)}")
    return model


def _remark(estimator: Any, model: Any, ours: bool) -> str:
    if report := getattr(model, "tuning_report", None):
        return f", on the {report.route} route"
    if not ours and any(type(estimator).__name__ in names for names in REPLACED.values()):
        return ", as it was loaded by pyspark, or imported before flintml.install()"
    return ""


def _may_suit_mllib(estimator: Any, dataset: Any, error: BaseException) -> bool:
    """Whether MLlib should try a fit that flintml refused.

    Not if MLlib lacks the estimator, or if the fault may lie in something meant for flintml.
    """
    if not isinstance(error, InvalidDataError | InvalidParamError) or hasattr(error, "_offered"):
        return False
    error._offered = True  # type: ignore[union-attr]  # A validator around it need not try again.
    if not hasattr(estimator, "_stock_class"):
        return False
    if isinstance(estimator, estimator._stock_class):  # A validator: each fit decides itself.
        return True
    if any(estimator._is_ours(param.name) for param in estimator._paramMap):
        return False
    try:
        estimator._conf(dataset.sparkSession)
    except InvalidParamError:
        return False
    return True


def _fit_with_mllib(estimator: Any, dataset: Any, refusal: BaseException) -> Any:
    """Fit with the stock estimator. If that fails too, raise our error, which is the clearer."""
    reason, stock_class = " ".join(str(refusal).split()), estimator._stock_class
    _log(estimator, f"goes to stock MLlib, as flintml refused it: {reason}")
    try:
        if isinstance(estimator, stock_class):
            model = estimator._fit_in_turn(dataset)
            return estimator._copyValues(model)
        stock = stock_estimator(stock_class, estimator._jvm_name(), estimator.uid)
        settings = {param.name: value for param, value in estimator._paramMap.items()}
        stock._set(**{name: value for name, value in settings.items() if stock.hasParam(name)})
        _fitting.set(stock)
        return stock._fit(dataset)
    except FlintError:
        raise
    except Exception as error:
        raise also(refusal, error) from error


def _log(estimator: Any, text: str) -> None:
    # In one write, or concurrent fits would mix their lines.
    line = f"flintml: {type(estimator).__name__} {text}\n"
    with contextlib.suppress(OSError, ValueError):  # A closed stream must not cost the model.
        print(line, end="", file=sys.stderr, flush=True)
