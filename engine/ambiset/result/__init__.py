"""The result, and its forms: text, JSON, CSV and a report."""
