"""Reads the graphs that torch.compile hands to a back end."""
