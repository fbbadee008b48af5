"""The parts of MLIR's syntax that other tools print and xDSL's parser lacks."""

from xdsl.parser import Parser


class ForeignSyntaxParser(Parser):
    """The base of our parser."""
