"""Estimators and tests. They read no spec and draw no figure."""
