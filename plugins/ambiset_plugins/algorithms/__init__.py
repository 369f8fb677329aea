"""Numerical algorithms. Solvers import them on first use."""
