"""Solver selection, solving and verification."""
