"""Writes a program in the `torch` dialect of torch-mlir, which IREE reads too. It needs neither."""
