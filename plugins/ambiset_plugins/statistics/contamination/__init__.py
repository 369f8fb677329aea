"""Tests of the share of a sample that differs from a second sample or from a model."""
