"""Reads sqlglot's tokens one at a time, and knows where in the file a mistake is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from sqlglot.errors import TokenError
from sqlglot.tokens import Token, TokenType

from muntin.errors import DeclarationError, nearest
from muntin.features.expressions.parse import DIALECT, ExpressionError

_T = TypeVar("_T")

_OPEN, _CLOSE = ("(", "[", "{"), (")", "]", "}")
_DEEPEST_VALUE = 8


class SqlError(DeclarationError):
    """A mistake `offset` characters into the file."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class Piece(NamedTuple):
    """A name or an expression, and where it begins."""

    text: str
    start: int

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Places any declaration error here."""
        try:
            yield
        except SqlError:
            raise
        except DeclarationError as error:
            within = error.offset if isinstance(error, ExpressionError) else 0
            raise SqlError(str(error), self.start + min(within, len(self.text))) from None


class Cursor:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        tokenizer = DIALECT.tokenizer()
        try:
            self._tokens = tokenizer.tokenize(text)
        except TokenError:
            read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
            raise SqlError("a quote or a comment is left open", len(text) - len(text[read:].lstrip())) from None

    @property
    def done(self) -> bool:
        return self._at >= len(self._tokens)

    @property
    def here(self) -> Piece:
        """The next token as it is written."""
        if self.done:
            return Piece("", len(self._text.rstrip()))
        return self._between(self._tokens[self._at], self._tokens[self._at])

    def peek(self, ahead: int = 0) -> str:
        """A coming keyword or sign, in capitals. Quoted text keeps its quotes, so it never passes for one."""
        if self._at + ahead >= len(self._tokens):
            return ""
        token = self._tokens[self._at + ahead]
        return " ".join(self._between(token, token).text.upper().split())

    def take(self, *words: str) -> bool:
        """Passes these words if they come next."""
        found = all(self.peek(ahead) == word for ahead, word in enumerate(words))
        self._at += len(words) * found
        return found

    def expect(self, *choices: str) -> str:
        for word in choices:
            if self.take(word):
                return word
        hint = nearest(self.peek(), choices)
        raise self.unexpected(" or ".join(choices), f"; {hint}" if hint.endswith("?") else "")

    def unexpected(self, wanted: str, hint: str = "") -> SqlError:
        found = "the end of the file" if self.done else f"{self.here.text!r:.60}"
        return SqlError(f"expected {wanted}, but found {found}{hint}", self.here.start)

    def name(self, what: str) -> Piece:
        """A plain or a double-quoted name."""
        here = self.here
        if not here.text.isidentifier() and self._kind() != TokenType.IDENTIFIER:
            raise self.unexpected(what)
        self._at += 1
        return here if here.text.isidentifier() else Piece(self._tokens[self._at - 1].text, here.start)

    def expression(self, *stops: str) -> Piece:
        """Everything up to a comma, a closing bracket, the statement's end or one of `stops`, outside brackets."""
        first, depth = self._at, 0
        while (word := self.peek()) not in ("", ";"):
            compares = word == "FROM" and self._at > first and self.peek(-1) == "DISTINCT"
            if not depth and word in (",", *_CLOSE, *stops) and not compares:
                break
            depth += (word in _OPEN) - (word in _CLOSE)
            self._at += 1
        if self._at == first:
            raise self.unexpected("an expression")
        if depth:
            raise self.unexpected("a closing bracket")
        return self._between(self._tokens[first], self._tokens[self._at - 1])

    def value(self, depth: int = 0) -> Any:
        """Text, a number, TRUE, FALSE, a `[list]` or a `{'map': 'of them'}`."""
        if depth < _DEEPEST_VALUE and self.peek() == "[":
            return self.listed(lambda: self.value(depth + 1), "[]")
        if depth < _DEEPEST_VALUE and self.peek() == "{":
            return dict(self.listed(lambda: (self.text(), self.expect(":") and self.value(depth + 1)), "{}"))
        if self.peek() in ("TRUE", "FALSE"):
            return self.expect("TRUE", "FALSE") == "TRUE"
        if self._kind() == TokenType.STRING:
            return self.text()
        written = self.here.text + self.peek(1) * (self.peek() in (".", "-"))
        try:
            number = int(written) if written.removeprefix("-").isdecimal() else float(written)
        except ValueError:
            raise self.unexpected("a value, such as 20 or '1h'") from None
        self._at += 1 + (self.peek() in (".", "-"))
        return number

    def text(self) -> str:
        if self._kind() != TokenType.STRING:
            raise self.unexpected("text in single quotes")
        self._at += 1
        return self._tokens[self._at - 1].text

    def several(self, read: Callable[[], _T]) -> list[_T]:
        """One or more, with commas between."""
        items = [read()]
        while self.take(","):
            items.append(read())
        return items

    def listed(self, read: Callable[[], _T], brackets: str = "()") -> list[_T]:
        self.expect(brackets[0])
        items = [] if self.peek() == brackets[1] else self.several(read)
        if not self.take(brackets[1]):
            raise self.unexpected(f"a comma or {brackets[1]}")
        return items

    def options(self) -> dict[str, Any]:
        """`WITH (name = value, ...)`, if it comes next."""
        found: dict[str, Any] = {}

        def option() -> None:
            name = self.name("the name of an option")
            if name.text in found:
                raise SqlError(f"{name.text!r} is given twice", name.start)
            self.expect("=")
            found[name.text] = self.value()

        if self.take("WITH"):
            self.listed(option)
        return found

    def _kind(self) -> TokenType | None:
        return None if self.done else self._tokens[self._at].token_type

    def _between(self, first: Token, last: Token) -> Piece:
        return Piece(self._text[first.start : last.end + 1], first.start)
