"""Hand-off to other tools."""
