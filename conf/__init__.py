"""The YAML tree, shipped inside the package as `experiments.conf`."""
