"""Models that leave the framework."""
