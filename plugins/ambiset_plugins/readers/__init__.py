"""Readers: file formats and databases."""
