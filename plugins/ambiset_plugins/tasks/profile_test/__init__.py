"""The task `profile_test`."""
