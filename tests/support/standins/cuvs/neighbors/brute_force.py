from ._shared import best, read, scores


def build(dataset, metric="sqeuclidean", metric_arg=2.0, resources=None):
    return read(dataset), metric


def search(index, queries, k, neighbors=None, distances=None, resources=None, prefilter=None):
    return best(scores(read(queries), *index), k, index[1])
