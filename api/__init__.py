"""The public functions and classes, joining the folders below them."""
