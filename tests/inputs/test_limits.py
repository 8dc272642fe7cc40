import gzip
import json
import subprocess
import sys

import polars as pl
import pytest

from muntin.errors import DeclarationError, InputError
from muntin.inputs import Rejects, parse_duration
from muntin.inputs.limits import EVENT_BYTES, LIST_ITEMS, TEXT_BYTES
from tests.inputs.reading import decode, rows, shape

EVENTS = shape({"key": str, "items": list[int]}, unit="us")

# Address space is capped once the libraries have started their threads, so the cap does not depend on the machine.
CAPPED = """
import re, resource, sys
from muntin.errors import InputError
from muntin.inputs import Shape, read_events

shape = Shape.declare("events", schema={"key": str}, time="ts", unit="us")
list(read_events(shape, sys.argv[1]))
used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[2:]:
    try:
        list(read_events(shape, path))
    except InputError as error:
        print(error)
"""


def padded(size):
    event = b'{"ts": 1, "unread": ""}'
    return event.replace(b'""', b'"%s"' % (b"x" * (size - len(event))))


def test_an_event_may_be_as_large_as_the_limit_and_no_larger():
    _, good, bad = decode(EVENTS, [padded(EVENT_BYTES), padded(EVENT_BYTES + 1), padded(30)])
    assert (good.tolist(), bad) == ([0, 2], [(1, "the record is over the limit of 8 MiB")])


@pytest.mark.parametrize("chunk_bytes", [100, 2**26])
@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("t.jsonl", "", '{"ts": 1, "key": "a", "items": null, "x": "%s"}'), ("t.csv", "ts,key,items,x", '1,a,,"%s"')],
)
def test_a_line_over_the_limit_is_one_bad_record(name, header, line, chunk_bytes, tmp_path):
    (tmp_path / name).write_text("\n".join([header, line % ("x" * 2**20), line % ("x" * 3 * EVENT_BYTES), line % ""]))
    with Rejects(tmp_path / "bad.jsonl") as rejects:
        assert rows(EVENTS, tmp_path / name, rejects=rejects, chunk_bytes=chunk_bytes) == [("a", None, 1)] * 2
    rejected = json.loads(rejects.path.read_text())
    assert (rejected["line"], rejected["cause"]) == (3, "the record is over the limit of 8 MiB")


@pytest.mark.parametrize(
    ("column", "largest", "more", "cause"),
    [("key", "é" * (TEXT_BYTES // 2), "x", "limit of 64 KiB"), ("items", [0] * LIST_ITEMS, [0], "limit of 10,000")],
    ids=["key", "list"],
)
def test_a_value_may_be_as_large_as_its_limit_and_no_larger(column, largest, more, cause):
    events = [{"key": "", "items": [], "ts": 1} | {column: value} for value in (largest, largest + more)]
    frame, _, [(index, found)] = decode(EVENTS, events)
    assert (frame[column].to_list(), index, cause in found) == ([largest], 1, True)
    for table in (events, pl.DataFrame(events)):
        with pytest.raises(InputError, match=f"row 2, column '{column}': .*{cause}"):
            rows(EVENTS, table)


def test_deep_nesting_is_read_and_endless_nesting_is_one_bad_record():
    deep, endless = (b'{"ts": 1, "x": %s1%s}' % (b'{"x":' * depth, b"}" * depth) for depth in (100, 1_000_000))
    _, good, bad = decode(EVENTS, [deep, endless, deep])
    assert (good.tolist(), bad) == ([0, 2], [(1, "the record is nested too deeply")])


def test_a_duration_may_be_a_century_and_no_longer():
    assert parse_duration("36600d") == 36_600 * 86_400 * 10**6
    with pytest.raises(DeclarationError, match="limit of 100 years"):
        parse_duration("36601d")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_far_past_the_limits_is_refused_within_a_cap_on_memory_and_time(tmp_path):
    four_gigabytes = gzip.compress(b"x" * 2**22) * 1024
    starts = {
        "line.csv.gz": b"key,ts\n",
        "header.csv.gz": b"",
        "line.jsonl.gz": b'{"key": "',
        "quote.csv.gz": b'key,ts\n"',
    }
    for name, start in starts.items():
        endless = gzip.compress(b"x" * 2**21 + b"\n") * 2048 if name.startswith("quote") else four_gigabytes
        (tmp_path / name).write_bytes(gzip.compress(start) + endless)
    (tmp_path / "small.csv").write_text("key,ts\n" + "a,1\n" * 100_000)
    command = [sys.executable, "-c", CAPPED, "small.csv", *starts]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    lines = zip(starts, (2, 1, 1, 2), strict=True)
    expected = [f"{name}, line {line}: the record is over the limit of 8 MiB" for name, line in lines]
    assert done.stdout.splitlines() == expected, done.stderr
