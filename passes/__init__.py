"""One pass a file, with the pass manager and the registry."""
