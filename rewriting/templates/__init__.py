"""PyTorch functions as templates: each distinct call is traced once, and copied from then on."""
