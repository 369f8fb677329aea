"""Exact transport in one dimension."""
