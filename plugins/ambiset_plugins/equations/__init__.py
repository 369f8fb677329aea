"""The built-in estimating equations."""
