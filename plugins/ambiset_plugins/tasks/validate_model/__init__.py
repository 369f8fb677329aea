"""The task `validate_model`."""
