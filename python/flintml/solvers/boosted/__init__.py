"""Second-order boosting with XGBoost's params, on the grower of ``solvers/trees``."""
