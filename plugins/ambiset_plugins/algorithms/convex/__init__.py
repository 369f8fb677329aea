"""Newton and interior-point methods for convex fits."""
