"""`SELECT ... FROM ... LEFT JOIN ... WHERE ... UNION ALL ...` as a stream."""

from collections.abc import Mapping
from typing import TypeVar

from muntin.errors import DeclarationError, nearest
from muntin.features.expressions.parse import Functions
from muntin.features.streams import Dimension, Stream, union
from muntin.planner.sql.cursor import Cursor, Piece, SqlError

_T = TypeVar("_T")

_CLAUSES = ("FROM", "WHERE", "GROUP BY", "UNION", "WITH", "HAVING", "ORDER BY", "LIMIT")


def known(name: Piece, things: Mapping[str, _T], what: str) -> _T:
    if name.text not in things:
        raise SqlError(f"there is no {what} {name.text!r} yet; {nearest(name.text, things)}", name.start)
    return things[name.text]


def as_column(piece: Piece, stream: Stream) -> str:
    """An expression, or without its quotes the column that it names."""
    bare = piece.text[1:-1].replace('""', '"')
    return bare if piece.text[0] == piece.text[-1] == '"' and bare in stream.schema else piece.text


class Views:
    """The streams and dimensions that have been created so far."""

    def __init__(self, cursor: Cursor, functions: Functions) -> None:
        self.cursor, self.functions = cursor, functions
        self.streams: dict[str, Stream] = {}
        self.dimensions: dict[str, Dimension] = {}

    def query(self) -> Stream:
        streams = [self._select()]
        while self.cursor.take("UNION"):
            self.cursor.expect("ALL")
            here = self.cursor.here
            streams.append(self._select())
            times = {branch.source.shape.time for stream in streams for branch in stream.branches}
            with here.blamed():
                if differ := (streams[0].schema.keys() ^ streams[-1].schema.keys()) - times:
                    raise DeclarationError(f"UNION ALL matches columns by name, and only one side has {min(differ)!r}")
                union(*streams)
        return union(*streams)

    def rows(self) -> Stream:
        """The FROM, LEFT JOIN and WHERE clauses."""
        cursor = self.cursor
        cursor.expect("FROM")
        stream = Stream(
            known(cursor.name("a source or a view"), self.streams, "source or view").branches, self.functions
        )
        while cursor.take("LEFT", "JOIN") or cursor.take("LEFT", "OUTER", "JOIN"):
            stream = self._join(stream)
        if cursor.peek() in ("JOIN", "INNER"):
            raise SqlError("a join keeps events that match no row, so write LEFT JOIN", cursor.here.start)
        if cursor.take("WHERE"):
            condition = cursor.expression(*_CLAUSES)
            with condition.blamed():
                stream = stream.where(condition.text)
        return stream

    def _join(self, stream: Stream) -> Stream:
        cursor = self.cursor
        name = cursor.name("a dimension")
        dimension = known(name, self.dimensions, "dimension")
        on = [each.text for each in cursor.listed(lambda: cursor.name("a column"))] if cursor.take("USING") else None
        prefix = cursor.text() if cursor.take("PREFIX") else ""
        with name.blamed():
            return stream.join(dimension, on, prefix=prefix)

    def _select(self) -> Stream:
        self.cursor.expect("SELECT")
        items = self.cursor.several(self._item)
        stream = self.rows()
        before, columns = list(stream.schema), dict[str, str]()
        for piece, *_ in [item for item in items if item[2]][1:]:
            raise SqlError("a SELECT takes one unnest(); for every pair, put the next in another view", piece.start)
        named: set[str] = set()
        for piece, alias, exploded in items:
            if piece.text == "*":
                columns = {name: name for name in before} | columns
                continue
            text = as_column(piece, stream)
            with piece.blamed():
                if (alias or text) in named:
                    raise DeclarationError(f"there are two columns named {alias or text!r}")
                named.add(alias or text)
                if alias is None and text not in before:
                    stream.bind(text)
                    raise DeclarationError(f"give {text!r:.60} a name, with AS")
                if exploded:
                    stream = stream.explode(text, into=(text := f"unnest {len(stream.schema)}"))
                stream.select(**{alias or text: text})
            columns[alias or text] = text
        kept = [name for name, text in columns.items() if name == text]
        return stream.select(*kept, **{name: text for name, text in columns.items() if name != text})

    def _item(self) -> tuple[Piece, str | None, bool]:
        """An expression, its name, and whether it is in `unnest()`."""
        cursor = self.cursor
        if cursor.take("UNNEST", "("):
            piece = cursor.expression()
            cursor.expect(")")
            cursor.expect("AS")
            return piece, cursor.name("a name for the elements").text, True
        piece = cursor.expression("AS", *_CLAUSES)
        return piece, cursor.name("a name").text if piece.text != "*" and cursor.take("AS") else None, False
