"""Workers that are not ours: the server takes their turns for them, through the same batches and reports."""
