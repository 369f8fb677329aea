"""The task `predict`."""
