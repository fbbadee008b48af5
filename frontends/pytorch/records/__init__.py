"""An exported graph as plain records, and their import. Shared by torch.export and .pt2; imports no torch."""
