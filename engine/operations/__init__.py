"""One module for each thing that a caller can ask of the engine: start, fork, retry, erase, audit and so on."""
