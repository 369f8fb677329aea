"""The task `portfolio`."""
