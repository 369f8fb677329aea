"""The task `worst_case`."""
