"""Linear models with MLlib's objectives. Start at ``logistic``, or at ``iterative``."""
