"""From a command's words to a typed `Config`. This is where Hydra is."""
