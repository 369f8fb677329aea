"""The built-in ambiguity sets."""
