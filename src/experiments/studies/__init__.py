"""A study: one file, from which come all runs and their table."""
