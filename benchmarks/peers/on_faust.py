"""Plain Faust, keeping hourly panes in RocksDB tables with changelogs: one message and one write for each event."""

import asyncio

import faust
import uvloop
from protocol import FOLDER, SETTINGS, Panes

loop = uvloop.new_event_loop()
asyncio.set_event_loop(loop)
app = faust.App(
    SETTINGS["group"],
    broker=f"kafka://{SETTINGS['broker']}",
    store="rocksdb://",
    datadir=FOLDER / "state",
    topic_partitions=SETTINGS["partitions"],
    table_standby_replicas=0,
    producer_linger=0.05,
    producer_max_batch_size=1 << 18,
    stream_buffer_maxsize=1 << 16,
    web_enabled=False,
    loop=loop,
)
panes = Panes(settled=lambda: not app.rebalancing)
shuffles = {key: app.topic(f"{app.conf.id}-{key}", key_type=str, internal=True) for key in ("user", "merchant")}


@app.agent(app.topic(SETTINGS["topic"]))
async def shuffle(events):
    async for event in events:
        for key, topic in shuffles.items():
            await topic.send(key=event[key], value=[event["ts"] // 3_600_000, event["amount"]])


def keep_panes(key):
    table = app.Table(f"{key}-panes", key_type=str, options={"driver": "rocksdict"})

    @app.agent(shuffles[key], name=f"by_{key}")
    async def add(events):
        async for entity, (hour, amount) in events.items():
            name = f"{entity}/{hour}"
            table[name] = panes.add(table.get(name), entity, hour, amount)


keep_panes("user")
keep_panes("merchant")
faust.Worker(app, loglevel="WARNING", loop=loop, quiet=True).execute_from_commandline()
