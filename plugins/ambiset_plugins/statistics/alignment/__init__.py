"""Estimate the deformation of each group, from its moments and from transport plans."""
