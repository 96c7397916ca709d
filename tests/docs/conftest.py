import pytest

import flintml
from flintml.spark.conf import PREFIX


def flintml_settings(spark):
    return {key: value for key, value in spark.sql("SET").collect() if key.startswith(PREFIX)}


@pytest.fixture
def example_globals(spark, tmp_path, monkeypatch):
    """The names that an example starts with. Its files go to a temporary folder."""
    settings = flintml_settings(spark)
    # Spark resolves relative paths in the JVM, which has a working directory of its own.
    hadoop = spark._jvm.org.apache.hadoop.fs
    local_files = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    jvm_folder = local_files.getWorkingDirectory()
    local_files.setWorkingDirectory(hadoop.Path(tmp_path.as_uri()))
    monkeypatch.chdir(tmp_path)

    yield {"__name__": "__main__", "spark": spark}

    local_files.setWorkingDirectory(jvm_folder)
    flintml.uninstall()
    for key in flintml_settings(spark):
        spark.conf.unset(key)
    for key, value in settings.items():
        spark.conf.set(key, value)
