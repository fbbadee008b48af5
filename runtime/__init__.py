"""The bridge to torch's values and kernels, and the executor."""
