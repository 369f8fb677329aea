"""`validation`: score a task on held-out rows, beside the same spec with no ambiguity."""
