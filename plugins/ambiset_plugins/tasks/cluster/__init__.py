"""The task `cluster`."""
