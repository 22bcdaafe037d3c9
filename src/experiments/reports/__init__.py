"""What a stored run says about itself: its line in a list, its report, and its mistakes."""
