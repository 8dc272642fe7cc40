"""Quix Streams, keeping hourly panes in its RocksDB state with a changelog."""

from protocol import FOLDER, SETTINGS, Panes
from quixstreams import Application

app = Application(
    SETTINGS["broker"],
    consumer_group=SETTINGS["group"],
    auto_offset_reset="earliest",
    state_dir=FOLDER / "state",
    producer_extra_config={"linger.ms": 50},
    loglevel="WARNING",
)
panes = Panes()
payments = app.dataframe(app.topic(SETTINGS["topic"]))


def keep_panes(key):
    def add(event, state):
        hour = event["ts"] // 3_600_000
        state.set(str(hour), panes.add(state.get(str(hour)), event[key], hour, event["amount"]))

    payments[[key, "ts", "amount"]].group_by(key).update(add, stateful=True)


keep_panes("user")
keep_panes("merchant")
app.run()
