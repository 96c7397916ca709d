"""Linear and logistic regression, with MLlib's objectives."""
