"""A live PyTorch model: its state, its example call and the stack of its layers. Every route starts here."""
