"""Wasserstein projection onto a moment condition."""
