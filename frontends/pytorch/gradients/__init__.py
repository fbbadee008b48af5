"""Runs autograd under the tracer, so that one program has the forward and the backward pass."""
