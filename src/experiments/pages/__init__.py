"""HTML pages and charts, drawn from the plain values of `tasks/findings.py`."""
