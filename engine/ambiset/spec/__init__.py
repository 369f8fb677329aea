"""YAML to Spec."""
