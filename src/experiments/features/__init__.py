"""Features, their cache, the plan of steps and the `tf.data` input."""
