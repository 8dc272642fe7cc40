"""`muntin dead-letters`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from muntin.cli.options import Broker, File, Json, load_plan
from muntin.errors import InputError, nearest

if TYPE_CHECKING:
    from muntin.topics.dead_letters import DeadLetter

_SHOWN_BYTES = 200


def dead_letters(
    file: File,
    broker: Broker,
    source: Annotated[str | None, Option("--source", metavar="NAME", help="Only this source's.")] = None,
    last: Annotated[int | None, Option("--last", metavar="N", min=1, help="Look only at the newest N.")] = None,
    resend: Annotated[bool, Option("--resend", help="Send again, once, those that FILE can now read.")] = False,
    as_json: Json = False,
) -> None:
    """List the messages that the fleet could not read, or send them again."""
    from muntin.progress import note
    from muntin.topics import resending, settings
    from muntin.topics.cluster import Cluster

    plan = load_plan(file)
    if source is not None and source not in plan.sources:
        raise InputError(f"there is no source {source!r}: {nearest(source, plan.sources)}")
    cluster = Cluster(settings.Broker.from_env(broker))
    cluster.reach()
    if resend:
        done = resending.resend(cluster, plan, source, last)
        print(json.dumps(done._asdict()) if as_json else f"Sent {done.sent:,} again; {done.still_bad:,} still bad.")
        if done.read_afresh:
            note(f"Left {done.read_afresh:,}: a restart reads a dimension's again, and a replay those before its end.")
        return
    letters = resending.waiting(cluster, plan.name, source, last)
    for letter in letters:
        print(_as_json(letter) if as_json else _as_text(letter))
    note(f"{len(letters):,} dead letter{'s' * (len(letters) != 1)}.")


def _as_json(letter: "DeadLetter") -> str:
    from muntin.inputs.rejects import bytes_field

    described = letter._asdict()
    key, value = described.pop("key"), described.pop("value")
    return json.dumps(described | bytes_field("key", key) | bytes_field("value", value))


def _as_text(letter: "DeadLetter") -> str:
    """Two lines. Whatever a terminal would act on is escaped."""
    value = "(no value)" if letter.value is None else letter.value[:_SHOWN_BYTES].decode(errors="backslashreplace")
    more = "..." if len(letter.value or b"") > _SHOWN_BYTES else ""
    lines = (f"{letter.origin}  {letter.cause}", f"    {value}{more}")
    return "\n".join("".join(char if char.isprintable() else ascii(char)[1:-1] for char in line) for line in lines)
