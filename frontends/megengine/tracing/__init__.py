"""What is behind the tracing API: it records operators, and computes their values when they are asked for."""
