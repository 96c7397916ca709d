"""pyspark-client has no py4j, SparkContext, RDD or pyspark.mllib."""

import subprocess
import sys

# Once pyspark has loaded what it needs, those names go, as if they had never been installed.
WITHOUT_A_JVM = """
import sys
import pyspark.ml, pyspark.ml.tuning, pyspark.sql.connect.session
for name in ["py4j", "pyspark.mllib", *sys.modules]:
    if name.startswith(("py4j", "pyspark.mllib", "pyspark.core")):
        sys.modules[name] = None
for name in ("SparkContext", "RDD", "Broadcast", "SparkFiles"):
    delattr(pyspark, name)

import flintml.spark.connect.backend
from flintml import classification, clustering, feature, knn, regression, tuning, umap
"""


def test_the_connect_path_imports_none_of_them():
    subprocess.run([sys.executable, "-c", WITHOUT_A_JVM], check=True)
