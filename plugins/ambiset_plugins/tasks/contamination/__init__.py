"""What `similarity_test` and `validate_model` share."""
