"""Evidence bundles: choosing what of the log goes into one, and verifying one with no database."""
