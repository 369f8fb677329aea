"""Concentration steps from many starting points."""
