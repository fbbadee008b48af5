"""Tools that report on a program by layer name."""
