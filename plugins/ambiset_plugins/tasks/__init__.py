"""The built-in tasks. They pose problems, and import no solver."""
