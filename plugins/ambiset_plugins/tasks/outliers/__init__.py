"""The task `outliers`."""
