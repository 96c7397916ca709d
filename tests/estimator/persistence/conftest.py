import numpy as np
import pytest

from flintml.clustering import KMeansModel
from flintml.predictors.kmeans import KMeansPredictor

CENTERS = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def saved(spark, tmp_path):
    KMeansModel(KMeansPredictor(CENTERS))._set(k=3, num_workers=2).save(str(tmp_path / "model"))
    return tmp_path / "model"


@pytest.fixture
def store(spark, set_conf, tmp_path):
    """The URI of a file system that is not the default one. Its files lie in tmp_path."""
    set_conf("fs.viewfs.impl.disable.cache", "true")
    set_conf("fs.viewfs.mounttable.store.link./bucket", tmp_path.as_uri())
    return "viewfs://store/bucket"
