"""The floor under a one-pass fit: move the rows to Python, and sum their Gram matrix.

It uses flintml's packer, the fastest route known, in an ordinary stage. It checks nothing, has no
labels, coordinator or communicator, and solves nothing.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from pyspark import RDD
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame
from scipy.linalg.blas import dsyrk

from flintml.compute.block import Block
from flintml.spark.classic import jar
from flintml.spark.data.block_format import RowSpec, unpack

_SPEC = RowSpec("features")


class Floor:
    def fit(self, frame: DataFrame) -> np.ndarray:
        spark, sc = frame.sparkSession, frame.sparkSession.sparkContext
        assert jar.why_unavailable(spark) is None
        rows = frame.select("features")._jdf.queryExecution().toRdd().toJavaRDD()
        blocks = jar.pack_rows(spark, rows.coalesce(sc.defaultParallelism), _SPEC, streamed=True)
        return np.sum(RDD(blocks, sc, NoOpSerializer()).mapPartitions(_gram).collect(), axis=0)


def _gram(records: Iterable[bytes]) -> Iterator[np.ndarray]:
    total = None
    for record in records:
        block = unpack(record, _SPEC)
        assert isinstance(block, Block)
        total = np.zeros((block.num_features,) * 2, order="F") if total is None else total
        dsyrk(1.0, block.x.T, beta=1.0, c=total, overwrite_c=True)
    if total is not None:
        yield total
