"""Minimise a convex risk over a reweighting set, given only the set's worst weights."""
