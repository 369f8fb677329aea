"""Array routines that every layer uses."""
