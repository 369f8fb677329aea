"""The primal network simplex method."""
