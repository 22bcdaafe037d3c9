"""The built-in methods. Each uses only public names, so that each is an example of how to write one."""
