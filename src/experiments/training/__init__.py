"""The step, the two loops, evaluation and distribution. Knows the Task protocol and no task."""
