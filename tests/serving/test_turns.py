"""Long work waits for a server's event loop, but never for ever."""

import asyncio
import ctypes
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

from muntin import turns
from muntin.serving.server import run_ahead


def test_other_threads_wait_while_the_loop_has_work_and_go_on_once_it_has_none(monkeypatch):
    monkeypatch.setattr(turns, "_GIVEN", 600)

    async def serve(pool):
        await woken()
        turns.give_way()  # the loop does not wait for itself
        passed = threading.Event()
        work = pool.submit(lambda: (turns.give_way(), passed.set()))
        assert not passed.wait(0.2)
        await asyncio.wrap_future(work)

    with ThreadPoolExecutor(1) as pool:
        run_ahead(serve(pool))


def test_a_busy_thread_gives_way_before_the_loop_has_the_gil():
    """With so long an interval, the interpreter would never take the GIL from it."""
    served, interval = threading.Event(), sys.getswitchinterval()

    def keep_busy(client):
        time.sleep(0.2)
        ctypes.PyDLL(None).write(client.fileno(), b"request", 7)  # which keeps the GIL
        deadline = time.monotonic() + 30
        while not served.is_set() and time.monotonic() < deadline:
            turns.give_way()
        return served.is_set()

    async def serve(pool, server, client):
        server.setblocking(False)
        work = pool.submit(keep_busy, client)
        await asyncio.get_running_loop().sock_recv(server, 10)
        served.set()
        return await asyncio.wrap_future(work)

    server, client = socket.socketpair()
    sys.setswitchinterval(600)
    try:
        with server, client, ThreadPoolExecutor(1) as pool:
            assert run_ahead(serve(pool, server, client))
    finally:
        sys.setswitchinterval(interval)


def test_a_thread_that_the_loop_waits_for_does_not_wait_for_the_loop(monkeypatch):
    monkeypatch.setattr(turns, "_GIVEN", 600)
    monkeypatch.setattr(turns, "_urgent", set())

    async def serve(pool):
        await woken()
        return wait([pool.submit(turns.give_way)], 60).done

    with ThreadPoolExecutor(1, initializer=turns.be_urgent) as pool:
        assert run_ahead(serve(pool))


def test_a_loop_that_never_rests_does_not_stop_other_work():
    async def serve(pool):
        await woken()
        return pool.submit(lambda: len([turns.give_way() for _ in range(100_000)])).result(120)

    with ThreadPoolExecutor(1) as pool:
        assert run_ahead(serve(pool)) == 100_000


def test_a_loop_that_rests_only_for_a_moment_does_not_stop_other_work():
    async def serve(pool):
        loop, work = asyncio.get_running_loop(), pool.submit(lambda: [turns.give_way() for _ in range(300_000)])
        deadline = time.monotonic() + 60
        server, client = socket.socketpair()
        with server, client:
            loop.add_reader(server, time.sleep, 0.002)  # Nothing is taken, so there is always more to do.
            client.send(b"request")
            while not work.done() and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            loop.remove_reader(server)
        return work.done()

    with ThreadPoolExecutor(1) as pool:
        assert run_ahead(serve(pool))


def test_a_thread_that_is_stuck_in_its_turn_does_not_stop_the_others():
    def work():
        with turns.in_turn():
            return "done"

    with ThreadPoolExecutor(1) as pool, turns.in_turn():
        assert pool.submit(work).result(120) == "done"


def in_the_background():
    with turns.in_background():
        return len([turns.give_way() for _ in range(1000)])


def test_background_work_waits_for_a_batch(monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE", 600)
    with ThreadPoolExecutor(1) as pool:
        with turns.in_turn():
            work = pool.submit(in_the_background)
            assert not wait([work], 0.2).done
        assert work.result(120) == 1000


def test_background_work_waits_for_a_fetch_except_while_that_waits_for_kafka(monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE", 600)

    async def fetch(pool):
        await woken()
        work = pool.submit(in_the_background)
        assert not wait([work], 0.2).done
        return await asyncio.wait_for(asyncio.wrap_future(work), 120)

    runner = asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(turns.BatchesNext()))
    with ThreadPoolExecutor(1) as pool, runner:
        assert runner.run(fetch(pool)) == 1000


def test_batches_that_never_end_do_not_stop_background_work():
    with ThreadPoolExecutor(1) as pool, turns.in_turn():
        assert pool.submit(in_the_background).result(120) == 1000


async def woken():
    """Rest until a socket has something to read, as when a request comes."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()
    threading.Timer(0.05, loop.call_soon_threadsafe, (done.set_result, None)).start()
    await done
