"""Builds a plan from a pipeline, and finds the mistakes that show only when its parts are put together."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import polars as pl

from muntin.columns import DTYPES
from muntin.errors import DeclarationError, nearest
from muntin.features.expressions.nodes import Node, column
from muntin.features.expressions.types import NULL, type_name
from muntin.features.functions import Function
from muntin.features.groups import Derived, Group, Role
from muntin.features.steps import Join
from muntin.features.streams import Dimension, Source, Table, time_column
from muntin.planner import derived
from muntin.planner.plan import Feature, Plan, Publication
from muntin.planner.rules import RULES, Firing, rewrite
from muntin.planner.states import States
from muntin.planner.tree import Forest, read_by

if TYPE_CHECKING:
    from muntin.planner.pipeline import Pipeline


def build(pipeline: "Pipeline", *, labels: bool = False, off: Collection[str] = ()) -> Plan:
    """The plan of a pipeline. Only `simulate` asks for its `labels`; `off` names rules that are not to run."""
    if not hasattr(pipeline, "plans"):
        raise DeclarationError(f"expected an mt.Pipeline, not {pipeline!r}; mt.load(path) reads one from a file")
    for rule in set(off) - set(RULES):
        raise DeclarationError(f"there is no rule {rule!r} to switch off; {nearest(rule, RULES)}")
    key = (labels, frozenset(off))
    if key not in pipeline.plans:
        pipeline.plans[key] = _Builder(pipeline, *key).build()
    return pipeline.plans[key]


class _Builder:
    def __init__(self, pipeline: "Pipeline", labels: bool, off: Collection[str]) -> None:
        self.pipeline, self.labels, self.off = pipeline, labels, off
        self.plan = Plan(pipeline.name)
        self.states = States(off, self._fire)
        self.tables: dict[str, Table] = {}
        self.published: list[Group] = []
        self.sharded: list[tuple[Feature, int]] = []

    def build(self) -> Plan:
        plan = self.plan
        for item in self.pipeline.items:
            role = item if isinstance(item, Role) else Role(item, "", {})  # type: ignore[arg-type]
            match role.entity:
                case Group() as group:
                    self._add_group(group, role)
                case Dimension() as dimension:
                    self._add_dimension(dimension, role)
                case Derived() as values:
                    self._add_derived(values)
        if not plan.features and not plan.labels:
            raise DeclarationError(f"pipeline {plan.name!r}: it needs at least one aggregate or dimension")
        self._plan_steps()
        self._share_state()
        self._two_phase()
        self._type_derived()
        self._check_topics()
        for name in plan.query_columns.keys() & plan.outputs:
            raise DeclarationError(f"feature {name!r}: other features read a query column of that name; rename one")
        plan.firings = sorted(dict.fromkeys(plan.firings), key=lambda firing: RULES.index(firing.rule))
        return plan

    def _fire(self, rule: str, detail: str) -> None:
        self.plan.firings.append(Firing(rule, detail))

    def _add_group(self, group: Group, role: Role) -> None:
        plan = self.plan
        for branch in group.stream.branches:
            self._add_table(branch.source)
            for step in branch.steps:
                if isinstance(step, Join):
                    self._add_table(step.dimension)
        plan.labels += tuple(role.prefix + it.name for it in group.features if it.measure.span.kind == "ahead")
        wanted = [it for it in group.features if self.labels or it.measure.span.kind != "ahead"]
        added = []
        for declared, state, measure in self.states.add_group(group, wanted):
            read = {part: role.columns.get(part, part) for part in (*group.keys, declared.probe) if part}
            text = group.descriptions.get(declared.name) or group.descriptions.get(declared.stem, "")
            keys, probe = tuple(read[part] for part in group.keys), read.get(declared.probe or "")
            added.append(Feature(role.prefix + declared.name, state, keys, probe, measure, text))
            self._add_feature(added[-1], {name: DTYPES[group.stream.schema[part]] for part, name in read.items()})
            if group.pool and plan.pools.setdefault(state, group.pool) != group.pool:
                raise DeclarationError(
                    f"feature {declared.name!r}: it is isolated as {group.pool!r}, but shares its stream and key "
                    f"with a group isolated as {plan.pools[state]!r}; give both one name"
                )
        self.sharded += [(feature, group.shards) for feature in added if group.shards]
        if group.publishing and group not in self.published:
            self.published.append(group)
            self._publish(group, added)

    def _publish(self, group: Group, features: list[Feature]) -> None:
        for topic, every, sketches in group.publishing:
            sent = [it for it in features if it.measure.span.kind != "ahead" and (sketches or it.probe is None)]
            if not sent:
                raise DeclarationError(
                    f"publish({topic!r}): the group has no value to publish, since labels exist only in simulate and "
                    "frequency() and contains() need a query; publish those with sketches=True"
                )
            names = tuple(each.name for each in sent)
            self.plan.publications += (Publication(topic, every, sketches, sent[0].state, sent[0].keys, names),)

    def _add_dimension(self, dimension: Dimension, role: Role) -> None:
        self._add_table(dimension)
        draft = self.states.add_dimension(dimension)
        (measure,) = draft.measures
        read = {role.columns.get(part, part): DTYPES[dimension.shape.schema[part]] for part in dimension.keys}
        keys = tuple(role.columns.get(part, part) for part in dimension.keys)
        for name in dimension.values:
            text = dimension.descriptions.get(name, "")
            self._add_feature(Feature(role.prefix + name, draft.id, keys, None, measure, text, name), read)

    def _add_derived(self, values: Derived) -> None:
        for name, definition in values.definitions.items():
            if isinstance(definition, Function):
                self.states.code.add(definition.identity, definition.code)
            self._add_name(name, values.descriptions.get(name, ""))
            self.plan.formulas[name] = derived.Formula(name, definition, values.reads[name], values.functions)

    def _add_feature(self, feature: Feature, reads: Mapping[str, pl.DataType]) -> None:
        self._add_name(feature.name, feature.description)
        self.plan.features[feature.name] = feature
        for name, dtype in reads.items():
            known = self.plan.query_columns.setdefault(name, self.pipeline.request.get(name, dtype))
            if known != dtype:
                raise DeclarationError(
                    f"feature {feature.name!r}: it reads the query's {name!r} as {type_name(dtype)}, but it is "
                    f"{type_name(known)} elsewhere; cast one with derive(), or read another column with role()"
                )

    def _add_name(self, name: str, description: str) -> None:
        if name in self.plan.descriptions:
            raise DeclarationError(
                f"feature {name!r}: there are two of that name; rename one, give its window a name=, or use a role()"
            )
        self.plan.descriptions[name] = description
        self.plan.outputs += (name,)

    def _add_table(self, table: Table) -> None:
        for parent in table.made_from:
            self._add_table(parent)
        first = self.tables.setdefault(table.name, table)
        if (first.shape, first.topic, first.grace) != (table.shape, table.topic, table.grace):
            raise DeclarationError(f"source {table.name!r}: it is declared twice, differently; rename one")

    def _plan_steps(self) -> None:
        plan, forests = self.plan, dict[str, Forest]()
        for table in self.tables.values():
            if isinstance(table, Dimension):
                plan.dimensions[table.name] = self.states.add_dimension(table).id
        for table, tree in self.states.routes():
            forests[table.name] = (*forests.get(table.name, ()), tree)
        for table in sorted(self.tables.values(), key=lambda table: isinstance(table, Source)):
            assert isinstance(table, Source | Dimension)
            plan.sources[table.name] = table
            plan.steps[table.name] = rewrite(forests.get(table.name, ()), self.off, self._fire)
            plan.needed[table.name] = self._prune_columns(table, plan.steps[table.name])
        plan.states = {state: draft.spec() for state, draft in self.states.drafts.items()}

    def _prune_columns(self, table: Table, steps: Forest) -> tuple[str, ...]:
        """A column that no step reads is not decoded."""
        if "prune_columns" in self.off:
            return table.shape.kept(None)
        made = (each for child in self.tables.values() for each in child.made_from.items())
        passed_on = {name for parent, columns in made if parent.name == table.name for name in columns}
        kept = table.shape.kept({node.value for node in read_by(steps) if node.op == "column"} | passed_on)
        if unread := [name for name in table.shape.schema if name not in table.shape.read(kept)]:
            self._fire("prune_columns", f"{table.name} does not decode {', '.join(unread)}")
        return kept

    def _share_state(self) -> None:
        for state in self.plan.states:
            names = [name for name, feature in self.plan.features.items() if feature.state == state]
            if len(names) > 1 and state not in self.plan.dimensions.values():
                self._fire("share_state", f"{len(names)} features share {state}: one shuffle, one write, one read")

    def _two_phase(self) -> None:
        """Only where it is declared: it makes every read dearer, and pays only once a key outruns its owner."""
        declared: dict[str, int] = {}
        for feature, shards in self.sharded:
            name, state = feature.name, feature.state
            if declared.setdefault(state, shards) != shards:
                raise DeclarationError(
                    f"feature {name!r}: it has {shards} shards, but shares its stream and key with a group that has "
                    f"{declared[state]}; give both one number"
                )
            if shards > 1 and (cause := self.plan.unshardable(state)):
                raise DeclarationError(f"feature {name!r}: its stream and key cannot be sharded, because {cause}")
            if shards > 1 and "two_phase" not in self.off:
                self.plan.shards[state] = shards
                self._fire("two_phase", f"{state}: {shards} shards aggregate each key apart, and a read merges them")

    def _type_derived(self) -> None:
        plan = self.plan
        formulas = list(plan.formulas.values())
        guessed = []
        for formula in formulas:
            for name in formula.reads:
                if name in plan.labels:
                    raise DeclarationError(
                        f"feature {formula.name!r}: {name!r} is a label, which looks ahead and cannot feed a feature"
                    )
                if name not in plan.formulas and name not in plan.scope:
                    plan.scope[name] = self._input(formula, name)
                    guessed += [name] * (plan.scope[name].dtype == NULL)
        inputs = dict(plan.scope)
        plan.scope |= derived.results(formulas, inputs)
        for name in guessed:
            dtype = derived.type_by_use(name, [each for each in formulas if name in each.reads], plan.scope)
            plan.scope[name] = inputs[name] = column(name, dtype)
            plan.query_columns[name] = dtype
        if guessed:
            plan.scope |= derived.results(formulas, inputs)

    def _input(self, formula: derived.Formula, name: str) -> Node:
        """What a derived value means by a name that is not another derived value."""
        plan = self.plan
        if name in plan.features:
            return column(name, plan.dtype(name))
        first = min(self.tables.values(), key=lambda table: isinstance(table, Dimension))
        declared = plan.query_columns.get(name) or self.pipeline.request.get(name)
        if declared is None and name == first.shape.time and first.shape.types[name] == "datetime":
            return time_column(first)[name]
        if declared is None:
            kinds = [table.shape.schema[name] for table in self.tables.values() if name in table.shape.schema]
            declared = DTYPES[kinds[0]] if kinds else None
        if declared is None:
            derived.check_spelling(formula, name, plan.outputs)
        plan.query_columns[name] = NULL if declared is None else declared
        return column(name, plan.query_columns[name])

    def _check_topics(self) -> None:
        taken = {table.topic: f"the source {table.name!r} reads" for table in self.tables.values()}
        for each in self.plan.publications:
            if each.topic in taken:
                raise DeclarationError(f"publish({each.topic!r}): {taken[each.topic]} that topic; choose another")
            taken[each.topic] = "another publication writes to"
