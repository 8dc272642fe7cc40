"""Decides which features share a state, and which steps feed each state."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from muntin.columns import AVAILABLE, DELETED, DTYPES, ID, TIME, key_column
from muntin.features.binding import expressions, renamed
from muntin.features.expressions.catalog import case
from muntin.features.expressions.nodes import Node, column, literal, quoted
from muntin.features.expressions.normal import conjuncts, connect, normalized
from muntin.features.expressions.types import BOOL, INT, NULL, STR, type_name
from muntin.features.functions import Register, digest
from muntin.features.groups import Declared, Group
from muntin.features.measures import Aggregate, Custom, Measure, Span
from muntin.features.steps import Explode, Filter, Step
from muntin.features.streams import Branch, Dimension, Table
from muntin.planner.rules import spell_step
from muntin.planner.tree import Emit, Tree, chain
from muntin.state.spec import StateSpec

Fire = Callable[[str, str], None]


@dataclass
class Draft:
    """A state while its features are being gathered. A column is an expression for each of its stream's branches."""

    id: str
    keys: tuple[str, ...]
    tables: list[Table]
    steps: list[list[Step]]
    columns: dict[str, tuple[Node, ...]]
    measures: dict[Measure, None] = field(default_factory=dict)
    customs: dict[str, Custom] = field(default_factory=dict)

    def spec(self) -> StateSpec:
        types = {name: type_name(nodes[0].dtype) for name, nodes in self.columns.items() if name != TIME}
        grace = max(table.grace for table in self.tables)
        return StateSpec(self.id, self.keys, types, tuple(self.measures), grace, self.customs)


class States:
    """The states of one plan."""

    def __init__(self, off: Collection[str], fire: Fire) -> None:
        self.drafts: dict[str, Draft] = {}
        self.code = Register()
        self._off, self._fire = off, fire
        self._spellings: dict[Node, str] = {}

    def add_group(self, group: Group, features: Iterable[Declared]) -> list[tuple[Declared, str, Measure]]:
        """Finds each feature its state. Gives the feature, the state's id and its measure in the state's terms."""
        branches = group.stream.branches
        steps = [[self._normal_step(step) for step in branch.steps] for branch in branches]
        keys = [[self._normal(branch.columns[name]) for name in group.keys] for branch in branches]
        identities = [_identity(*each) for each in zip(branches, steps, keys, strict=True)]
        order = sorted(range(len(branches)), key=identities.__getitem__)
        sources: list[Table] = [branches[index].source for index in order]
        steps, keys = [steps[index] for index in order], [keys[index] for index in order]
        placed = []
        for feature in features:
            alone = feature.name if "share_state" in self._off else ""
            state = _state_id(sources, group.keys, repr([sorted(identities), group.keys, alone]))
            if state not in self.drafts:
                columns = {key_column(part): nodes for part, nodes in enumerate(zip(*keys, strict=True))}
                self.drafts[state] = Draft(state, group.keys, sources, steps, columns | _bookkeeping(sources, steps))
            draft = self.drafts[state]
            for mine, theirs in zip(draft.steps, steps, strict=True):
                mine[:] = dict.fromkeys([*mine, *theirs])
            names = {}
            for text in expressions(feature.measure.aggregate):
                bound = group.stream.bind(text)
                nodes = tuple(self._normal(bound[index]) for index in order)
                names[text] = _column_name(nodes)
                draft.columns[names[text]] = nodes
            measure = Measure(renamed(feature.measure.aggregate, names), feature.measure.span)
            draft.measures[measure] = None
            if feature.custom:
                self.code.add(measure.aggregate.custom, feature.custom)
                draft.customs[measure.aggregate.custom] = feature.custom
            placed.append((feature, state, measure))
        return placed

    def add_dimension(self, dimension: Dimension) -> Draft:
        """Its one measure is its latest row. A row that deletes its key has nulls for its columns."""
        types, names = dimension.shape.schema, sorted(dimension.values)
        key = [column(part, DTYPES[types[part]]) for part in dimension.keys]
        shape = dimension.shape
        identity = [shape.name, shape.time, shape.id, [(part, types[part]) for part in dimension.keys]]
        deleted = column(DELETED, BOOL)
        columns = {key_column(part): (node,) for part, node in enumerate(key)} | _bookkeeping([dimension], [[]])
        for name in names:
            columns[quoted(name)] = (case([(deleted, literal(None, NULL))], column(name, DTYPES[types[name]])),)
        row = Aggregate("last", (*map(quoted, names), DELETED), (*names, DELETED))
        state = _state_id([dimension], (), repr(identity))
        draft = Draft(state, dimension.keys, [dimension], [[]], columns | {DELETED: (deleted,)})
        draft.measures[Measure(row, Span("versions"))] = None
        return self.drafts.setdefault(state, draft)

    def routes(self) -> Iterable[tuple[Table, Tree]]:
        """For each branch of each state, its source and its steps in a row."""
        for draft in self.drafts.values():
            for index, (table, steps) in enumerate(zip(draft.tables, draft.steps, strict=True)):
                reads = tuple(nodes[index] for nodes in draft.columns.values())
                emit = Emit(reads, state=draft.id, names=tuple(draft.columns), keys=len(draft.keys))
                inferred = [] if "infer_filter" in self._off else infer_filter(draft, index)
                for step in inferred:
                    self._fire("infer_filter", f"{draft.id} needs only the events {spell_step(step)}")
                yield table, chain([*steps, *inferred, emit])

    def _normal(self, node: Node) -> Node:
        self.code.add_calls(node)
        if "normalize" in self._off:
            return node
        normal = normalized(node)
        if (first := self._spellings.setdefault(normal, node.text)) != node.text:
            self._fire("normalize", f"`{first}` and `{node.text}` are one computation")
        return normal

    def _normal_step(self, step: Step) -> Step:
        reads, gives = (tuple(map(self._normal, nodes)) for nodes in (step.reads, step.gives))
        if isinstance(step, Filter):
            return Filter(tuple(dict.fromkeys(conjuncts(reads[0]))))
        return replace(step, reads=reads, gives=gives)


def infer_filter(draft: Draft, branch: int) -> list[Filter]:
    """An event that no feature's `where=` takes need not reach the state.

    Not so where the other events still matter: they hold a session open, show how far a label's history reaches, or
    make a later event with their id a duplicate.
    """
    wheres = [measure.aggregate.where for measure in draft.measures]
    if ID in draft.columns or any(measure.span.kind in ("session", "ahead") for measure in draft.measures):
        return []
    if None in wheres:
        return []
    wanted = [set(conjuncts(draft.columns[where][branch])) for where in wheres if where]
    shared = set.intersection(*wanted)
    if all(each - shared for each in wanted):
        shared.add(connect("or", (connect("and", each - shared) for each in wanted)))
    return [Filter(tuple(sorted(shared, key=lambda node: node.text)))]


def _identity(branch: Branch, steps: list[Step], key: list[Node]) -> str:
    """What decides a branch's rows and their keys. Derived columns, joins and calls do so only by being read."""
    shape, name = branch.source.shape, branch.source.name + branch.source.identity
    conditions = sorted({node.text for step in steps if isinstance(step, Filter) for node in step.reads})
    exploded = [step.reads[0].text for step in steps if isinstance(step, Explode)]
    parts = [(node.text, type_name(node.dtype)) for node in key]
    return repr([name, shape.time, shape.id and (shape.id, shape.schema[shape.id]), conditions, exploded, parts])


def _state_id(tables: Iterable[Table], keys: tuple[str, ...], identity: str) -> str:
    readable = "_".join([*dict.fromkeys(table.name for table in tables), *(["by", *keys] if keys else [])])
    return f"{re.sub('[^A-Za-z0-9_]', '_', readable)[:48]}-{digest(identity)}"


def _column_name(nodes: tuple[Node, ...]) -> str:
    texts = [node.text for node in nodes]
    return texts[0] if len(set(texts)) == 1 else f"union({'; '.join(texts)})"


def _bookkeeping(tables: list[Table], steps: list[list[Step]]) -> dict[str, tuple[Node, ...]]:
    """The columns that a batch has besides its key and values."""
    time = column(TIME, INT)
    columns = {TIME: (time,) * len(tables)}
    if any(table.shape.id for table in tables):
        columns[ID] = tuple(_row_id(table, steps[index], index, len(tables)) for index, table in enumerate(tables))
    if any(table.shape.available for table in tables):
        columns[AVAILABLE] = tuple(column(AVAILABLE, INT) if table.shape.available else time for table in tables)
    return columns


def _row_id(table: Table, steps: list[Step], branch: int, branches: int) -> Node:
    """The rows that one event becomes, in an explode or a union, must not pass for duplicates of each other."""
    if table.shape.id is None:
        return Node("cast", STR, (literal(None, NULL),))
    event = column(table.shape.id, DTYPES[table.shape.schema[table.shape.id]])
    parts = [literal(branch, INT)] * (branches > 1) + [step.gives[1] for step in steps if isinstance(step, Explode)]
    return Node("row_id", STR, (event, *parts)) if parts else event
