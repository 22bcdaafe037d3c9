"""The promises that every task keeps, and `check_task`, which tries them on any task."""
