"""The task `similarity_test`."""
