"""TorchScript: archives read as inert data, and graphs interpreted under the tracer."""
