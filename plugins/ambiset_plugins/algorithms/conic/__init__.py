"""Fits and portfolios as conic programs in CVXPY."""
