"""Read tables: how they follow from the log, and how they are read and checked."""
