"""PyTorch models, programs and files. Importing this package does not import torch."""
