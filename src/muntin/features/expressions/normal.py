"""One spelling for expressions that always have the same value."""

from collections.abc import Iterable

from muntin.features.expressions.nodes import Node, literal
from muntin.features.expressions.types import BOOL, FLOAT, INT

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="} | {op: op for op in ("=", "<>", "+", "*", "is_same")}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "=": "<>", "<>": "="}
_DUAL = {"and": "or", "or": "and"}


def normalized(node: Node) -> Node:
    """Sums and products are turned round but never regrouped, which would change a float's last digits."""
    return _tidy(node.with_args(tuple(map(normalized, node.args))))


def conjuncts(node: Node) -> tuple[Node, ...]:
    """The conditions that must all hold."""
    return tuple(part for arg in node.args for part in conjuncts(arg)) if node.op == "and" else (node,)


def connect(op: str, terms: Iterable[Node]) -> Node:
    """`and` or `or` of the terms, flat, sorted and without repeats."""
    flat = _ordered(part for term in terms for part in (term.args if term.op == op else (term,)))
    return flat[0] if len(flat) == 1 else Node(op, BOOL, flat)


def _ordered(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(set(nodes), key=lambda node: node.text))


def _tidy(node: Node) -> Node:
    match node.op, node.args:
        case "and", terms:
            return connect("and", terms)
        case "or", terms:
            return connect("or", terms)
        case "not", (term,):
            return _negated(term)
        case "in", (value, *choices):
            return _one_of(value, _ordered(choices))
        case "greatest" | "least", values:
            return node.with_args(_ordered(values))
        case op, (left, right) if op in _MIRRORED:
            return _turned(node, left, right)
    return node


def _turned(node: Node, left: Node, right: Node) -> Node:
    """Literals go on the right, and other operands in the order of their text."""
    op = node.op
    if (left.op == "literal", left.text) > (right.op == "literal", right.text):
        op, left, right = _MIRRORED[op], right, left
    if right.op == "literal" and (left.dtype, right.dtype) == (FLOAT, INT):
        right = literal(float(right.value), FLOAT)
    if op in ("=", "<>") and left.dtype == BOOL and right.op == "literal" and isinstance(right.value, bool):
        return left if right.value == (op == "=") else _negated(left)
    return Node(op, node.dtype, (left, right))


def _negated(term: Node) -> Node:
    if term.op == "not" and term.args[0].dtype == BOOL:
        return term.args[0]
    if term.op in _OPPOSITE:
        return _tidy(Node(_OPPOSITE[term.op], BOOL, term.args))
    if term.op in _DUAL:
        return connect(_DUAL[term.op], map(_negated, term.args))
    return Node("not", BOOL, (term,))


def _one_of(value: Node, choices: tuple[Node, ...]) -> Node:
    return _tidy(Node("=", BOOL, (value, *choices))) if len(choices) == 1 else Node("in", BOOL, (value, *choices))
