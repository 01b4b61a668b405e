"""The facts of channels: their rows, and reading them."""
