"""The task `distance`."""
