"""Fits the stages that number categories and terms."""

import numpy as np
import pyarrow.compute as pc

from flintml.comm.alltoall import Part, merge_everywhere
from flintml.comm.base import Communicator
from flintml.compute.block import Matrix, is_dense
from flintml.errors import InvalidDataError
from flintml.preprocessing.counts import Counts, KeyCounter, ordering
from flintml.preprocessing.plan import Step
from flintml.preprocessing.table import Table
from flintml.serving.stages.base import FittedStage
from flintml.serving.stages.text import term_counts
from flintml.serving.strings import to_numpy

# By stringOrderType: the order of the counts, and then of the labels.
LABEL_ORDERS = {
    "frequencyDesc": ("descending", "ascending"),
    "frequencyAsc": ("ascending", "ascending"),
    "alphabetDesc": (None, "descending"),
    "alphabetAsc": (None, "ascending"),
}
_MAX_INDEX = 2**31 - 2


def fit_string_indexer(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """List each column's labels, in the order of ``stringOrderType``."""
    counters = [KeyCounter(table.memory, share=1 / len(step.inputs)) for _ in step.inputs]
    for rows in table.scan():
        for counter, name in zip(counters, step.inputs, strict=True):
            labels, counts = pc.value_counts(rows.texts(name).drop_null()).flatten()
            counter.add(labels, to_numpy(counts))
    by_count, by_label = LABEL_ORDERS[step.params["stringOrderType"]]
    # Spark 3 breaks ties on the driver, and Spark 4 in SQL.
    utf16 = table.plan.spark_version < (4, 0) and by_count is not None
    order = ordering(by_count, by_label, utf16)
    labels = [_texts(counter.first(comm, order)) for counter in counters]
    for name, own in zip(step.inputs, labels, strict=True):
        if not own:
            raise InvalidDataError(f"Column {name!r} has only nulls. Leave it out.")
    return step.fitted(labelsArray=labels)


def fit_count_vectorizer(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """List the most frequent terms, among those in a number of documents that is allowed."""
    (name,), params = step.inputs, step.params
    counter = KeyCounter(table.memory, kinds=2)
    documents = 0
    for rows in table.scan():
        tokens = rows.tokens(name)
        if tokens.null_count or tokens.flatten().null_count:
            raise InvalidDataError(f"Column {name!r} holds a null. Filter out those rows.")
        counter.add(*term_counts(tokens))
        documents += len(rows)
    documents = int(comm.allreduce(np.array(documents)))
    least, most = (n if n >= 1 else n * documents for n in (params["minDF"], params["maxDF"]))
    if most < least:
        raise InvalidDataError(f"maxDF is {most:g} documents, and minDF {least:g}. Lower minDF.")
    terms = counter.first(
        comm,
        ordering("descending", utf16=True),
        params["vocabSize"],
        lambda counts: (counts[:, 1] >= least) & (counts[:, 1] <= most),
    )
    if not len(terms.keys):
        raise InvalidDataError(f"No term of column {name!r} is left. Lower minDF, or raise maxDF.")
    return step.fitted(vocabulary=_texts(terms))


def fit_one_hot_encoder(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Take each column's number of categories from its metadata, or else from its largest index."""
    for earlier, fitted in zip(table.plan.steps, table.fitted, strict=False):
        for name, labels in zip(earlier.outputs, fitted.data.get("labelsArray", ()), strict=False):
            if name in step.inputs and "" in labels:
                raise InvalidDataError(
                    f"Column {name!r} indexes the empty string, after which Spark cannot name a "
                    "feature. Replace it before the StringIndexer."
                )
    sizes = np.array([table.attributes(name).arities.get(0, 0) for name in step.inputs])
    if len(unknown := np.flatnonzero(sizes == 0)):
        for rows in table.scan():
            for place in unknown:
                values = rows.numbers(name := step.inputs[place])
                wrong = ~((values >= 0) & (values <= _MAX_INDEX) & (values == np.floor(values)))
                rows.refuse(wrong, name, "holds no index", "Index it with StringIndexer")
                sizes[place] = max(sizes[place], values.max() + 1)
        sizes = comm.allreduce(sizes, "max")
    if (sizes + (step.params["handleInvalid"] == "keep") - step.params["dropLast"] < 1).any():
        raise InvalidDataError(f"A column of {step.inputs} has one category. Leave it out.")
    return step.fitted(categorySizes=sizes.tolist())


def fit_vector_indexer(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Number the values of each feature that has at most ``maxCategories``, with 0 first."""
    limit = step.params["maxCategories"]
    width, matrices = table.scan_vectors(step.inputs[0], comm)

    def distinct(pairs: Part) -> Part:
        """Each feature's first values, up to one more than a categorical feature can have."""
        features, bits = (array[np.lexsort(pairs[::-1])] for array in pairs)
        new = np.ones(len(bits), bool)
        new[1:] = (features[1:] != features[:-1]) | (bits[1:] != bits[:-1])
        features, bits = features[new], bits[new]
        few = np.arange(len(bits)) - np.searchsorted(features, features) <= limit
        return [features[few], bits[few]]

    seen = [np.empty(0, np.int64), np.empty(0, np.int64)]  # features, and their values' bits
    for x in matrices:
        undecided = np.flatnonzero(np.bincount(seen[0], minlength=width) <= limit)
        features, values = _pairs(x[:, undecided])
        seen = distinct([np.r_[seen[0], undecided[features]], np.r_[seen[1], values.view("i8")]])
    features, bits = merge_everywhere(comm, seen, distinct)

    maps = []
    for feature, own in enumerate(np.split(bits, np.searchsorted(features, range(1, width)))):
        if len(values := own.view(float)) <= limit:
            if (np.isnan(values) | ((values == 0) & np.signbit(values))).any():
                raise NotImplementedError("Versions of Spark differ on a category of NaN or -0.")
            ordered = sorted(values.tolist(), key=lambda value: (value != 0, value))
            maps.append((feature, [(value, index) for index, value in enumerate(ordered)]))
    return step.fitted(numFeatures=width, categoryMaps=maps)


def _pairs(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Columns and values, such that each value of each column is there at least once."""
    if is_dense(x):
        bits = np.array(x.T, order="C").view(np.int64)
        bits.sort()
        new = np.ones(bits.shape, bool)
        new[:, 1:] = bits[:, 1:] != bits[:, :-1]
        return np.nonzero(new)[0], bits[new].view(float)
    with_zeros = np.flatnonzero(np.bincount(x.indices, minlength=x.shape[1]) < x.shape[0])
    return np.r_[x.indices, with_zeros], np.r_[x.data, np.zeros(len(with_zeros))]


def _texts(counted: Counts) -> list[str]:
    return counted.keys.cast("large_string").to_pylist()
