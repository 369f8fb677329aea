"""The large-sample theory that radius rules, regions and tests share."""
