"""The .mge file format. Nothing here imports torch, and the pickled metadata is never looked at."""
