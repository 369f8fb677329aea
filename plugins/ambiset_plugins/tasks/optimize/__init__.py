"""The task `optimize`."""
