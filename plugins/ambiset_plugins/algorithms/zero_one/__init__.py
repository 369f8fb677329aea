"""Linear classifiers that minimise the error rate."""
