"""Ways to hold rows out, for `validation` and for the rule `cross_validation`."""
