"""The columns that MLlib's feature models save, which are also what their constructors take."""

import pyarrow as pa

from flintml.formats.parquet import Schema

FEATURE_SCHEMAS: dict[str, Schema] = {
    "StringIndexerModel": {"labelsArray": pa.list_(pa.list_(pa.string()))},
    "OneHotEncoderModel": {"categorySizes": pa.list_(pa.int32())},
    "VectorIndexerModel": {
        "numFeatures": pa.int32(),
        "categoryMaps": pa.map_(pa.int32(), pa.map_(pa.float64(), pa.int32())),
    },
    "StandardScalerModel": {"std": "vector", "mean": "vector"},
    "MinMaxScalerModel": {"originalMin": "vector", "originalMax": "vector"},
    "MaxAbsScalerModel": {"maxAbs": "vector"},
    "RobustScalerModel": {"range": "vector", "median": "vector"},
    "CountVectorizerModel": {"vocabulary": pa.list_(pa.string())},
    "IDFModel": {"idf": "vector", "docFreq": pa.list_(pa.int64()), "numDocs": pa.int64()},
}
