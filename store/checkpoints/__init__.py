"""What `checkpoint` asks of Postgres: which streams have changed, and the tree that it keeps."""
