"""What each `mode=` does with a `Config`."""
