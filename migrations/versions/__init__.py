"""One module for each revision. Each runs with our schema as the only one on the search path."""
