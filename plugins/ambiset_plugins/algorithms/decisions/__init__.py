"""Decisions under a piecewise linear loss: formulas, worst cases and cutting planes."""
