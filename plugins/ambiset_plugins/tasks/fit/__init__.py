"""The task `fit`."""
