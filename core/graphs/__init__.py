"""Workflows as data: the model, its expressions and the validator."""
