"""The worst case of a linear model over a Wasserstein ball. It needs NumPy alone."""
