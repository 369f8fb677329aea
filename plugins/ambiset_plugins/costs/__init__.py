"""The built-in transport costs."""
