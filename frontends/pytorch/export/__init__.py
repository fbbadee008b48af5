"""The route through torch.export."""
