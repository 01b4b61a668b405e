"""Ways of writing a workflow in a file. Each compiles to a `Graph`."""
