"""The direct tracer: records ATen ops at the dispatcher, straight into IR."""
