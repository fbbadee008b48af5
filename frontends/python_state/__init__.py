"""The Python state around a model: what a call changes, and whether a later call could tell. Imports no torch."""
