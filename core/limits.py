"""Limits on what the readers accept. Each lies well above real use; docs/safety.md lists them."""

MAX_TEXT_BYTES = 2 << 30
MAX_NESTING = 64
MAX_RANK = 64
MAX_WEIGHTS_HEADER_BYTES = 100_000_000
MAX_SIZE_EXPRESSION_LENGTH = 10_000
MAX_PIPELINE_LENGTH = 100_000
