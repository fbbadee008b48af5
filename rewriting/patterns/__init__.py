"""Finds where a program computes what a PyTorch function does."""
