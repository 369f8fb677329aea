"""Multinomial logistic regression, and its worst case over a Wasserstein ball."""
