"""The task `covariance`."""
