"""The task `align`."""
