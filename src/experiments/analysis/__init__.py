"""Forwards to `pages/`."""
