"""``flintml.boosting`` beside XGBoost and LightGBM: its quality, its solver, and on Spark."""
