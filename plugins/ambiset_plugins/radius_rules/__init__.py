"""The built-in ways to choose a Wasserstein radius."""
