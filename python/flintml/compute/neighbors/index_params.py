"""The params of an approximate index. They go by cuVS's names, on any device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flintml.errors import InvalidParamError

ALGORITHMS = "ivfflat", "ivfpq", "cagra", "ivf_flat", "ivf_pq"
METRICS = "euclidean", "l2", "sqeuclidean", "inner_product", "cosine"


class _Values(NamedTuple):
    allows: Callable[[Any], bool]
    description: str


def _whole(low: int, high: int = 2**31 - 1) -> _Values:
    description = f"a whole number from {low}" + (f" to {high}" if high < 2**31 - 1 else " up")
    return _Values(lambda value: type(value) is int and low <= value <= high, description)


def _choice(*names: str) -> _Values:
    return _Values(lambda value: value in names, " or ".join(map(repr, names)))


_SHARE = _Values(
    lambda value: type(value) in (int, float) and 0 < value <= 1, "above 0 and at most 1"
)
_LISTS = {
    "n_lists": _whole(1),
    "n_probes": _whole(1),
    "kmeans_n_iters": _whole(1),
    "kmeans_trainset_fraction": _SHARE,
}
_PARAMS = {
    "ivfflat": _LISTS,
    "ivfpq": {
        **_LISTS,
        "pq_dim": _whole(0),
        "pq_bits": _whole(4, 8),
        "refine_ratio": _whole(1),
        "lut_dtype": _choice("float32", "float16", "uint8"),
        "internal_distance_dtype": _choice("float32", "float16"),
    },
    "cagra": {
        "graph_degree": _whole(4),
        "intermediate_graph_degree": _whole(4),
        "itopk_size": _whole(1),
        "build_algo": _choice("ivf_pq", "nn_descent"),
        "nn_descent_niter": _whole(1),
        "search_width": _whole(1),
        "min_iterations": _whole(0),
        "max_iterations": _whole(0),
        "num_random_samplings": _whole(1),
    },
}
_ALIASES = {"nlist": "n_lists", "nprobe": "n_probes", "M": "pq_dim", "n_bits": "pq_bits"}

# More of these finds more. Each is tuned for each search, unless the user gives it.
EFFORTS = {"ivfflat": ["n_probes"], "ivfpq": ["n_probes", "refine_ratio"], "cagra": ["itopk_size"]}
_GPU_SEARCH = {"lut_dtype", "internal_distance_dtype", "search_width", "num_random_samplings"}
_GPU_SEARCH |= {"min_iterations", "max_iterations"}
GPU_ONLY = {"build_algo", "nn_descent_niter", *_GPU_SEARCH}


@dataclass(frozen=True)
class IndexParams:
    """The algorithm, the metric and the checked ``algoParams`` of an approximate index."""

    algorithm: str
    metric: str
    params: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, algorithm: str, metric: str, given: Mapping[str, Any]) -> "IndexParams":
        """Check the user's algoParams."""
        algorithm = algorithm.replace("_", "")
        params = {}
        known = _PARAMS[algorithm]
        for written, value in given.items():
            name = _ALIASES.get(written, written)
            if name not in known:
                names = [alias for alias in _ALIASES if _ALIASES[alias] in known] + list(known)
                raise InvalidParamError(
                    f"algoParams: {algorithm} has no {written!r}. It has {', '.join(names)}."
                )
            if name in params:
                raise InvalidParamError(f"algoParams gives {name} under two names. Keep one.")
            if not known[name].allows(value):
                raise InvalidParamError(
                    f"algoParams: {written} must be {known[name].description}. Got {value!r}."
                )
            params[name] = value
        return cls(algorithm, metric, params)

    @property
    def by_product(self) -> bool:
        """Whether the index ranks by inner product, and not by squared Euclidean distance."""
        return self.metric == "inner_product"

    @property
    def for_search(self) -> dict[str, Any]:
        names = {*EFFORTS[self.algorithm], *_GPU_SEARCH}
        return {name: value for name, value in self.params.items() if name in names}

    @property
    def for_build(self) -> dict[str, Any]:
        return {name: value for name, value in self.params.items() if name not in self.for_search}

    @property
    def gpu_error(self) -> str | None:
        """Why cuVS would refuse these params, all of which FAISS takes."""
        get = self.params.get
        if get("pq_dim", 0) * get("pq_bits", 8) % 8:
            return (
                "algoParams: on GPUs, M (pq_dim) × n_bits (pq_bits) must be a multiple of 8. Got "
                f"{get('pq_dim')} × {get('pq_bits')}. Make M a multiple of 8, or leave it out."
            )
        if (get("internal_distance_dtype"), get("lut_dtype")) == ("float16", "float32"):
            return (
                "algoParams: on GPUs, internal_distance_dtype 'float16' needs the lut_dtype "
                "'float16' or 'uint8'. Got 'float32'. Change it, or leave it out."
            )
        return None

    def shares_index_with(self, other: "IndexParams") -> bool:
        def build_key(index_params: IndexParams) -> tuple:
            space = index_params.metric in ("inner_product", "cosine") and index_params.metric
            return index_params.algorithm, space, index_params.for_build

        return build_key(self) == build_key(other)

    def list_count(self, rows: int) -> int:
        return min(self.params.get("n_lists", round(rows**0.5)), rows)
