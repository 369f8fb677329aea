"""The task `fairness_test`."""
