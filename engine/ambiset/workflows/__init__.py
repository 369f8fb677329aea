"""Sweeps and steps, with their store and their executors."""
