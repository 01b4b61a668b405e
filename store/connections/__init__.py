"""Finding the database, connecting to it, and running statements on our connections or on a caller's."""
