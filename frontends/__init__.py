"""The ways into the IR."""
