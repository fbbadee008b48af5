"""xDSL's lexer, with string literals as MLIR has them."""

import re

from xdsl.utils.lexer import Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral


class Lexer(MLIRLexer):
    # Possessive: xDSL's patterns take exponential time on an unclosed string, and memory on long gaps.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')
    _whitespace_regex = re.compile(r"(?://[^\n]*+|\s++)*+", re.ASCII)

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """MLIR's tools escape non-ASCII text, which xDSL would take for bytes."""
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT and isinstance(token.span, StringLiteral):
            try:
                token.span.bytes_contents.decode()
            except UnicodeDecodeError:
                return token
            return Token(MLIRTokenKind.STRING_LIT, token.span)
        return token
