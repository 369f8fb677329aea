"""Losses, costs, ambiguity sets and design matrices."""
