"""Reads the archives of `torch.export.save` without torch, and without running any of their content."""
