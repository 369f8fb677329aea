"""The task `risk_bound`."""
