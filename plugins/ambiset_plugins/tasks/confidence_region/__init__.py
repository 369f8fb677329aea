"""The task `confidence_region`."""
