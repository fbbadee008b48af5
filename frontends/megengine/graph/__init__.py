"""MegEngine's graph as plain records, between the two ways in and the `mge` dialect."""
