"""Writes a program as a .pt2 archive that `torch.export.load` runs. Nothing is traced again."""
