"""The columns of this package's table, and how its outputs are read."""

import numpy as np

COLUMNS = ["a", "kind", "city", "big", "d"]
SCHEMA = (
    "id long, a double, kind double, city string, big boolean, d double, "
    "label double, value double, grade double"
)


def collected(scored, column):
    return np.array([row[1] for row in sorted(scored.select("id", column).collect())])


def main_output(model):
    return "probability" if model.hasParam("probabilityCol") else "prediction"
