"""Compiles and runs a program with IREE, the optional extra `iree`."""
