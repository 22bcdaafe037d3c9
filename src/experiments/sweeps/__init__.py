"""Grids and searches, and the processes of their jobs."""
