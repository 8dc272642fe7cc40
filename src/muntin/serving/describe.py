"""What a server says of itself: its features and plan, and where its partitions are."""

from typing import Any

from msgspec import Struct

from muntin.columns import DTYPES
from muntin.errors import UnavailableError
from muntin.planner import Plan, graph
from muntin.planner.reads import readings
from muntin.serving import metrics
from muntin.serving.backend import Backend
from muntin.serving.secrets import redact
from muntin.serving.wire import Route

_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class PartitionStatus(Struct):
    number: int
    phase: str
    lag_seconds: float | None = None
    bytes: int | None = None
    owner: str | None = None


def catalog(plan: Plan) -> dict[str, Any]:
    features = [
        {
            "name": name,
            "type": _TYPE_NAMES.get(plan.dtype(name)) or plan.dtype(name).base_type().__name__.lower(),
            "definition": redact(graph.definition(plan, name)),
            "description": redact(plan.descriptions.get(name, "")),
            "columns": list(plan.request([name]).columns),
        }
        for name in plan.outputs
    ]
    nodes = [node._asdict() | {"label": redact(node.label)} for node in graph.nodes(plan)]
    return {"pipeline": plan.name, "columns": plan.request().columns, "features": features, "graph": nodes}


def routes(backend: Backend) -> list[Route]:
    """Dimensions are left out, because every worker holds them whole."""
    plan = backend.plan
    return [
        Route(
            list(reading.keys),
            {feature.name for feature in reading.features},
            [_owner(backend, reading.state, number) for number in range(backend.partitions(reading.state))],
        )
        for reading in sorted(readings(plan.features.values()), key=lambda reading: not reading.keys)
        if reading.state not in plan.dimensions.values()
    ]


def held(backend: Backend) -> list[PartitionStatus]:
    return [
        PartitionStatus(each.number, each.phase, each.lag_seconds, each.engine.stats().bytes if each.engine else None)
        for each in backend.held()
    ]


def dead_letters() -> list[dict[str, Any]]:
    """The newest first."""
    return [each._asdict() | {"cause": redact(each.cause)} for each in list(metrics.RECENT_DEAD_LETTERS)[::-1]]


def _owner(backend: Backend, state: str, partition: int) -> str | None:
    try:
        place = backend.locate(state, partition)
    except UnavailableError:
        return None
    return place if isinstance(place, str) else None
