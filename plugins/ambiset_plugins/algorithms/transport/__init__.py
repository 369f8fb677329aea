"""Exact transport by column generation, for any method that solves it on a pool of arcs."""
