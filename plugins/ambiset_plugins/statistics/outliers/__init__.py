"""Outlier cutoffs and scores that do not assume normal noise."""
