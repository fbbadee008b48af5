"""xDSL's lexer, with string literals as MLIR has them."""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from ..core.limits import MAX_NUMBER_LENGTH

_EXPONENT = re.compile(r"[eE][-+]?[0-9]{1,9}\b").match


class Lexer(MLIRLexer):
    # Possessive: xDSL's patterns take exponential time on an unclosed string, and memory on long gaps.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')
    # Not only ASCII: text that is copied from a web page has no-break spaces.
    _whitespace_regex = re.compile(r"(?://[^\n]*+|\s++)*+")

    def _lex_number(self, start_pos: int) -> MLIRToken:
        token = super()._lex_number(start_pos)
        if self.pos - start_pos > MAX_NUMBER_LENGTH:
            raise ParseError(token.span, f"a number may have at most {MAX_NUMBER_LENGTH} characters")
        if token.kind is MLIRTokenKind.INTEGER_LIT and (exponent := _EXPONENT(self.input.content, self.pos)):
            self.pos = exponent.end()  # MLIR insists on a point, but people write 1e-5.
            return self._form_token(MLIRTokenKind.FLOAT_LIT, start_pos)
        return token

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
