from pyspark.ml.tuning import ParamGridBuilder


def grid_of(estimator, **values):
    builder = ParamGridBuilder()
    for name, own in values.items():
        builder.addGrid(estimator.getParam(name), own)
    return builder.build()


def tuner(kind, estimator, grid, evaluator, **params):
    return kind(estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, seed=7, **params)
