"""What users write programs against. Import these names from `ledgerwork` itself."""
