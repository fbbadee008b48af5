"""The reader and the printer, and a file of text with its weights."""
