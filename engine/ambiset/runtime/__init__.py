"""Memory, threads, progress bars and the time limit."""
