"""The ways round Faust's traps that no fault test depends on alone. Each of these fails with Faust's own classes.

The others are pinned in `test_crashes.py`: fencing and the rejoin after it (the frozen worker), committed reads and the
plain record after a fence (aborted records), seeking to the checkpoint (kill -9), staying open through a rebalance
(scaling), heartbeats during a slow fence (kill -9), and errors during a restore (the full disk).
"""

import asyncio
import logging
from contextlib import asynccontextmanager

import faust
import pytest
from faust.types import TP

from muntin.agents import internals
from tests.support import kafka


async def until(check):
    async with asyncio.timeout(kafka.PATIENCE):
        while not check():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(broker, directory, **settings):
    """A bare app on Muntin's classes, its one partition, and the values that its agent has seen."""
    topic, seen = kafka.create_topic(broker, kafka.unique("faust")), []
    app = faust.App(
        topic,
        broker=f"kafka://{broker}",
        datadir=directory,
        value_serializer="raw",
        web_enabled=False,
        topic_disable_leader=True,
        topic_allow_declare=False,
        stream_wait_empty=False,
        TableManager=internals.Tables,
        loop=asyncio.get_running_loop(),
        **settings,
    )
    internals.install_consumer(app)

    @app.agent(app.topic(topic, acks=False))
    async def agent(stream):
        async for value in stream:
            seen.append(value)

    await app.start()
    try:
        yield app, TP(topic, 0), seen
    finally:
        await app.stop()


def test_a_message_fetched_while_every_partition_is_paused_is_kept(broker, tmp_path):
    async def scenario():
        async with running(broker, tmp_path) as (app, tp, seen):
            for number in range(1, 4):
                app.consumer.pause_partitions({tp})
                await asyncio.to_thread(kafka.produce, broker, tp.topic, [b"kept"])
                await until(lambda number=number: app.consumer.highwater(tp) == number)
                app.consumer.resume_partitions({tp})
                await until(lambda number=number: len(seen) == number)
            return seen

    assert asyncio.run(scenario()) == [b"kept"] * 3


def test_a_queue_that_empties_does_not_resume_a_paused_partition(broker, tmp_path):
    async def scenario():
        async with running(broker, tmp_path) as (app, tp, _):
            app.consumer.on_buffer_full(tp)
            app.consumer.pause_partitions({tp})
            app.consumer.on_buffer_drop(tp)
            return set(app.consumer._get_active_partitions())

    assert asyncio.run(scenario()) == set()


def test_fetches_are_short_and_an_idle_partition_is_no_error(broker, tmp_path, caplog):
    async def scenario():
        async with running(broker, tmp_path, stream_processing_timeout=0.001) as (app, tp, _):
            await until(lambda: app.consumer.highwater(tp) is not None)
            app.consumer.verify_event_path(float("inf"), tp)
            return app.consumer._thread._consumer._fetcher._fetch_max_wait_ms

    assert asyncio.run(scenario()) == 100
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []


def test_a_timeout_during_a_restore_is_an_error_and_not_a_quiet_end(broker, tmp_path):
    async def scenario():
        async with running(broker, tmp_path) as (app, _, _):
            with pytest.raises(TimeoutError, match="during a restore"):
                await app.tables.recovery._wait(asyncio.Event().wait(), timeout=0.01)

    asyncio.run(scenario())


def test_the_groups_committed_offset_does_not_move_the_reader(broker, tmp_path):
    async def scenario():
        async with running(broker, tmp_path) as (app, tp, seen):
            await asyncio.to_thread(kafka.produce, broker, tp.topic, [b"once"] * 3)
            await until(lambda: len(seen) == 3)
            app.consumer.pause_partitions({tp})
            assert await app.consumer._commit({tp: 1})
            await app.consumer.perform_seek()
            return await app.consumer.position(tp)

    assert asyncio.run(scenario()) == 3
