"""The UMAP estimator: ranks build the neighbor graph, and then one process lays it out."""

import dataclasses
import secrets
import time
from contextlib import ExitStack
from typing import ClassVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import NumericType

from flintml.compute.cpu.jit import report_compiling
from flintml.compute.extras import import_extra
from flintml.errors import warn
from flintml.estimator.base import BaseEstimator
from flintml.formats.batches import read_rows
from flintml.predictors.umap import UMAPPredictor
from flintml.solvers.umap import layout
from flintml.solvers.umap.graph import find_graph
from flintml.solvers.umap.settings import GraphSettings, fit_curve
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import select_inputs
from flintml.spark.data.validation import describe_features
from flintml.spark.display import progress
from flintml.spark.resources.devices import choose_device
from flintml.spark.runtime.job import in_memory_job
from flintml.spark.runtime.retry import require_batch, run_row_job
from flintml.umap.model import UMAPModel
from flintml.umap.params import RULES, UMAPParams


class UMAP(BaseEstimator[UMAPModel], UMAPParams):
    """UMAP, which embeds rows in a few dimensions so that near rows stay near.

    The ranks build a graph of each row's nearest rows, with edge weights p. One process then moves
    the embedded rows by stochastic gradient descent, to lower the cross-entropy

        -sum over pairs of p * log(q) + (1 - p) * log(1 - q), where q = 1 / (1 + a * d^(2 * b))

    and d is the pair's distance in the embedding. It needs umap-learn on the driver, or on GPUs
    cuML and cuVS on the executors. MLlib has no UMAP, so the params are spark-rapids-ml's.

    Args:
        n_neighbors: How many rows make a row's neighborhood. Default 15.
        n_components: The embedding's dimensions. Default 2.
        metric: The distance between rows. Default "euclidean".
        min_dist: How closely embedded rows may pack. With ``spread``, it sets a and b. Default 0.1.
        sample_fraction: The share of the rows to fit on, all of which the model keeps. Default 1.
        random_state: The seed. If it is unset, fits differ and are faster.
        labelCol: A numeric column that makes the fit supervised. A column called "label" does so by
            default, and "" turns that off.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.umap import UMAP
        >>> df = spark.range(50).selectExpr("array(randn(1), randn(20), randn(300)) AS features")
        >>> model = UMAP(n_neighbors=5, random_state=0, num_workers=1).fit(df)
        >>> model.embedding.shape
        (50, 2)

    References:
        McInnes, Healy and Melville, "UMAP: Uniform Manifold Approximation and Projection for
        Dimension Reduction", 2018.
    """

    _rules: ClassVar = RULES

    def _fit_model(self, dataset: DataFrame) -> UMAPModel:
        started = time.perf_counter()
        require_batch(dataset)
        self._check_params()
        self._check_together()
        self._check_outputs(dataset.columns)
        conf = self._conf(dataset.sparkSession)
        label = self._label(dataset)
        inputs = select_inputs(dataset, self._features(), label, float32=conf.float32_inputs)
        a, b = self._get("a"), self._get("b")
        if a is None:
            a, b = fit_curve(self._get("min_dist"), self._get("spread"))
        settings = self._layout_settings(a, b)
        lacking = _lacking_for_gpus(dataset.sparkSession, conf.device)
        with ExitStack() as display, ExitStack() as cleanup:
            # The layout gains from a GPU, even where the graph has no kernel.
            job = in_memory_job(
                "UMAP", self._graph_settings(inputs.spec), find_graph, gpu_library=lacking
            )
            display.enter_context(progress.watching(dataset.sparkSession, job, conf))
            if lacking:
                progress.on_driver("import")
                report_compiling()
                import_extra("umap")
            graph, report = run_row_job({"rows": inputs}, job, conf)
            cleanup.callback(graph.release)
            batches = list(graph.batches())
            begun = time.perf_counter()
            if report.device == "cuda":
                job = in_memory_job("UMAP", settings, layout.lay_out_on_gpu)
                alone = dataclasses.replace(conf, num_workers=1, device="cuda")
                placed, _ = run_row_job({"graph": graph}, job, alone)
                cleanup.callback(placed.release)
                embedding = read_rows(list(placed.batches()))
            else:
                # On the driver, which has all its cores and keeps umap-learn's kernels compiled.
                cleanup.close()
                progress.on_driver("layout")
                found = layout.read_graph(batches)
                embedding = layout.lay_out(found, settings, layout.with_umap_learn)
        seconds = {"layout": time.perf_counter() - begun}

        predictor = UMAPPredictor(layout.fitted_rows(batches), embedding)
        model = UMAPModel(predictor)._resetUid(self.uid)
        self._copyValues(model)
        model._record_fit(a, b)
        seconds["total"] = time.perf_counter() - started
        model.fit_report = dataclasses.replace(report, seconds=report.seconds | seconds)
        return model

    def _label(self, dataset: DataFrame) -> str | None:
        label = self.getLabelCol()
        if self.isSet(self.labelCol):
            return label or None
        if not any(f.name == label and isinstance(f.dataType, NumericType) for f in dataset.schema):
            return None
        warn(
            f"As in spark-rapids-ml, the column {label!r} makes this UMAP fit supervised. Set "
            f"labelCol={label!r} to confirm that, or labelCol='' to fit without labels."
        )
        return label

    def _graph_settings(self, spec: RowSpec) -> GraphSettings:
        seed = self._get("random_state")
        algorithm = self._get("build_algo")
        # An approximate index depends on which rows its rank has, so a seed rules it out.
        by_size = algorithm == "auto" and seed is None
        return GraphSettings(
            n_neighbors=self._get("n_neighbors"),
            metric=self._metric(),
            approximate=None if by_size else algorithm == "nn_descent",
            sample_fraction=self._get("sample_fraction"),
            seed=secrets.randbits(32) if seed is None else seed,
            sparse=self._get("enable_sparse_data_optim"),
            where=describe_features(spec),
            n_components=self._get("n_components"),
        )


def _lacking_for_gpus(spark: SparkSession, device: str) -> str | None:
    """The first library that keeps the fit on CPUs. Without GPUs, any does."""
    libraries = "cuml", "cuvs"
    return next((n for n in libraries if choose_device(spark, device, n).name == "cpu"), None)
