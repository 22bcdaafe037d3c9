"""Several runs or models against each other: which is best, and whether that is more than luck."""
