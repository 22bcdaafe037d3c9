"""What is learnt: per task, how to read, encode, predict and score."""
