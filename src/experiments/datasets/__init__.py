"""Finds a task's files, reads their rows, keys them and splits them."""
