"""Transforms: features that are fitted on the training rows."""
