"""Lets pyspark's ``OneVsRest`` save flintml's classifier in the form that stock Spark loads."""

import traceback

from pyspark.ml.classification import _OneVsRestSharedReadWrite


def is_saving_one_vs_rest() -> bool:
    """Whether pyspark's writer of a ``OneVsRest`` is at work. Only the stack tells."""
    writer = _OneVsRestSharedReadWrite.saveImpl.__code__
    return any(frame.f_code is writer for frame, _ in traceback.walk_stack(None))
