"""Captures a model of the transformers library, with the inputs and the dynamic sizes that its kind takes."""
