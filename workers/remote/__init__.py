"""Remote workers. The server runs their batches for them."""
