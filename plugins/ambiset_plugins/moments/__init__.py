"""The built-in moment conditions."""
