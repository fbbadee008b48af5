from xdsl.dialects.builtin import ModuleOp


def convert_mge_to_aten(module: ModuleOp) -> None:
    """Lowers the `mge` dialect to `aten`, with MegEngine's arithmetic where ATen's differs.

    Every new op keeps the location of the `mge` op that it came from. The one that gives the result keeps
    its name too, and any other is called `<that name>/<op>`. Quantized tensors become their integers, and
    their scales become constants. It needs no weights.
    """
    from .conversion import lower_mge_ops  # Listing the passes should not load the dialect.

    lower_mge_ops(module)
