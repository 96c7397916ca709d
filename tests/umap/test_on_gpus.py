"""A whole fit and transform by spark-submit, with stand-ins for every GPU library."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.gpus import run
from tests.umap.fitting import agreement, blobs


@pytest.mark.slow
def test_ranks_search_and_an_executor_lays_out(tmp_path):
    found = run(Path(__file__).with_name("gpu_fit.py"), tmp_path, "local[2]", {}, STANDIN_GPUS=2)
    assert (found["device"], found["ranks"], found["driver has cuml"]) == ("cuda", 2, False)
    x, labels = blobs(3, 40)
    order = [x.tolist().index(row) for row in found["rows"]]
    assert agreement(np.array(found["embedding"]), labels[order]) == 1
    assert found["auto"] == found["cpu"]
