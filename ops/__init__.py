"""The command line, the local database and the demo."""
