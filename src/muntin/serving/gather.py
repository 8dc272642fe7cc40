"""Answers a read's lookups: local partitions directly, and the rest with one request to each owner, all at once."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice

import msgspec

from muntin.errors import InputError, MuntinError, UnavailableError
from muntin.planner.reads import Lookup, by_shard, merged
from muntin.serving import describe, wire
from muntin.serving.backend import Backend
from muntin.serving.client.asynchronous import Connections
from muntin.serving.client.calls import CONNECT_SECONDS, NoReply, Reply, Request
from muntin.serving.describe import PartitionStatus
from muntin.serving.local import Answers, LocalReads, by_size

PATH = "/v1/lookups"
HELD_PATH = "/v1/held"
_PATIENCE_SECONDS = 10.0

_decode_lookups = wire.unpacker(list[Lookup])
_decode_answers = wire.unpacker(Answers)
_decode_held = wire.unpacker(list[PartitionStatus])


class Gatherer:
    def __init__(self, backend: Backend, token: str | None) -> None:
        self._backend, self._local = backend, LocalReads(backend)
        self._connections = Connections(wire.headers(token))

    async def gather(self, lookups: Sequence[Lookup]) -> Answers:
        plan = self._backend.plan
        if not (sharded := [lookup for lookup in lookups if lookup.state in plan.shards]):
            return await self._from_owners(lookups)
        spread = [by_shard(plan, lookup, self._backend.partitions(lookup.state)) for lookup in lookups]
        found = await self._from_owners(list(chain.from_iterable(spread)))

        def merge() -> Answers:
            answers = iter(found.answers)
            parts = (list(islice(answers, len(each))) for each in spread)
            return Answers(list(map(partial(merged, plan), lookups, parts)), found.lag_seconds)

        return await by_size(sum(len(lookup.keys) for lookup in sharded), merge)

    async def _from_owners(self, lookups: Sequence[Lookup]) -> Answers:
        shares: dict[str | None, list[int]] = {}
        for index, lookup in enumerate(lookups):
            place = self._backend.locate(lookup.state, lookup.partition)
            shares.setdefault(place if isinstance(place, str) else None, []).append(index)
        if shares.keys() <= {None}:
            return await self._local.read(lookups)
        owners = sorted(shares, key=lambda owner: owner is None)  # The others start while this worker reads.
        parts = await asyncio.gather(*(self._ask(owner, [lookups[i] for i in shares[owner]]) for owner in owners))
        found = {
            index: each
            for owner, part in zip(owners, parts, strict=True)
            for index, each in zip(shares[owner], part.answers, strict=True)
        }
        return Answers([found[index] for index in range(len(lookups))], max(part.lag_seconds for part in parts))

    async def serve(self, body: bytes) -> bytes:
        """Answer another worker. Nothing is passed on, so two workers that disagree on an owner cannot loop."""
        try:
            lookups = _decode_lookups(body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{PATH} is for workers of one version; use /v1/features ({error})") from None
        if any(lookup.state not in self._backend.plan.states for lookup in lookups):
            raise UnavailableError("the worker that owns the key runs a declaration without these features")
        if any(lookup.shards != self._shards(lookup.state) for lookup in lookups):
            raise UnavailableError("the worker that owns the key keeps these features in another number of shards")
        return wire.pack(await self._local.read(lookups))

    async def partitions(self) -> list[PartitionStatus]:
        """Every partition of the fleet, as its owner reports it."""
        routes = describe.routes(self._backend)
        owners = sorted({owner for route in routes for owner in route.owners if owner})
        requests = [Request(owner, "GET", HELD_PATH, None, CONNECT_SECONDS) for owner in owners]
        found = describe.held(self._backend)
        for owner, reply in zip(owners, await asyncio.gather(*map(self._connections.send, requests)), strict=True):
            if isinstance(reply, Reply) and reply.status == 200:
                found += [msgspec.structs.replace(each, owner=owner) for each in _decode_held(reply.body)]
        silent = {number for route in routes for number in range(len(route.owners))} - {each.number for each in found}
        found += [PartitionStatus(number, "unavailable") for number in silent]
        return sorted(found, key=lambda each: each.number)

    async def close(self) -> None:
        await self._connections.close()

    def _shards(self, state: str) -> int:
        return min(self._backend.plan.shards.get(state, 1), self._backend.partitions(state))

    async def _ask(self, owner: str | None, lookups: list[Lookup]) -> Answers:
        if owner is None:
            return await self._local.read(lookups)
        reply = await self._connections.send(Request(owner, "POST", PATH, wire.pack(lookups), _PATIENCE_SECONDS))
        if isinstance(reply, NoReply):
            raise UnavailableError(f"cannot reach {owner}, which owns partition {lookups[0].partition}: {reply.cause}")
        if reply.status in (401, 403):
            raise MuntinError(f"{owner} refused this worker: give every worker the same MUNTIN_TOKEN")
        if reply.status != 200:
            raise wire.raised(*reply)
        return _decode_answers(reply.body)
