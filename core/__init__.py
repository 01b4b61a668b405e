"""The pure core: no I/O, no clock. Time and randomness arrive as arguments."""
