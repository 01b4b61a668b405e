"""The rows that a state projects to, and the statements that write them."""
