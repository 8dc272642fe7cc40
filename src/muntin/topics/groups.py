"""Who is in a consumer group, and what each member holds.

This asks through aiokafka. librdkafka's admin calls to a group's coordinator can abort the process when a broker
restarts (https://github.com/confluentinc/librdkafka/issues/4605).
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, for_code

from muntin.errors import MuntinError, UnavailableError
from muntin.topics.settings import Broker

_PATIENCE_MS = 5000


@asynccontextmanager
async def connected(broker: Broker) -> AsyncIterator[AIOKafkaAdminClient]:
    """A client for `owners`. A failure ends it as an UnavailableError: the coordinator may have moved."""
    admin = AIOKafkaAdminClient(**broker.aiokafka_options(), request_timeout_ms=_PATIENCE_MS)
    try:
        await admin.start()
        yield admin
    except (KafkaError, OSError) as error:
        kind = MuntinError if isinstance(error, GroupAuthorizationFailedError) else UnavailableError
        raise kind(f"cannot describe a consumer group at {broker.servers}: {error!r}") from error
    finally:
        await admin.close()


async def owners(admin: AIOKafkaAdminClient, group: str, topic: str) -> dict[int, str]:
    """The URL of each partition's worker, which is its client id. Empty while the group rebalances."""
    return {
        assigned.partition: client_id
        for client_id, assignment in await _members(admin, group)
        if assignment
        for assigned in ConsumerProtocolMemberAssignment.decode(assignment).partitions()
        if assigned.topic == topic
    }


def has_members(broker: Broker, group: str) -> bool:
    async def ask() -> bool:
        async with connected(broker) as admin:
            return bool(await _members(admin, group))

    return asyncio.run(ask())


async def _members(admin: AIOKafkaAdminClient, group: str) -> list[tuple[str, bytes]]:
    (response,) = await admin.describe_consumer_groups([group])
    code, _, _, _, _, members, *_ = response.groups[0]
    if code:
        raise for_code(code)(group)
    return [(client_id, assignment) for _, client_id, _, _, assignment in members]
