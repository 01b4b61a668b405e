"""The work graphs that ship with Ledgerwork, one to a YAML file."""
