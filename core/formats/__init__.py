"""The file formats that we read."""
