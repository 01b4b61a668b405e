"""Work graphs in JSON and YAML: reading them, filling their placeholders, and compiling them to a `Graph`."""
