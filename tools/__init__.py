"""The commands `opt-tool` and `scopeir`."""
