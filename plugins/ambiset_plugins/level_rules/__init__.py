"""Rules that choose a trimming level."""
