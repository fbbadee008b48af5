"""Limits on what the readers accept. Each lies well above real use; docs/safety.md lists them."""

MAX_TEXT_BYTES = 2 << 30
MAX_NESTING = 64
MAX_INLINED_OPS = 2_000_000
MAX_RANK = 64
MAX_SIZE = 2**63 - 1
MAX_INTEGER_BITS = 4096
MAX_NUMBER_LENGTH = 2048
MAX_RANDOM_ELEMENTS = 2**30
MAX_WEIGHTS_HEADER_BYTES = 100_000_000
MAX_SIZE_EXPRESSION_LENGTH = 10_000
MAX_PIPELINE_LENGTH = 100_000


def is_size(value: object) -> bool:
    """Whether a value from a file can be a size, a stride or an offset."""
    return type(value) is int and 0 <= value <= MAX_SIZE
