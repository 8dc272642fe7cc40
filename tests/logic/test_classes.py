"""What a keyed class can do, and what it is told when it goes wrong."""

from datetime import datetime, timedelta

import pytest

import muntin as mt
from muntin.planner import build
from muntin.testing import Harness

events = mt.Source("events", schema={"k": str, "v": int, "id": int, "tags": list[str]}, time="ts", id="id")
T0 = "2025-01-01T00:00:00Z"


def harness(logic, stream=events, emits=None, **features):
    rows = mt.process("rows", stream.by("k"), logic, emits=emits or {"v": int})
    features = features or {"v": mt.first("v", n=9).over(mt.Lifetime())}
    return Harness(mt.Pipeline("classes", [rows.by("k").aggregate(**features)]), start=T0)


class Digits(mt.Logic):
    number: int = 0

    def on_event(self, event, context):
        self.number = 10 * self.number + event["v"]
        context.emit(v=self.number)


def test_events_come_by_time_then_id_and_a_repeat_comes_once():
    with harness(Digits) as test:
        later = test.now + timedelta(seconds=1)
        test.send("events", {"k": "a", "id": 1, "v": 3, "ts": later}, {"k": "a", "id": 2, "v": 1})
        test.send("events", {"k": "a", "id": 1, "v": 2}, {"k": "a", "id": 2, "v": 1}, {"k": "b", "id": 1, "v": 7})
        assert test.get({"k": "a"}) == {"v_all": []}
        test.advance("2m")
        assert [test.get({"k": key})["v_all"] for key in "ab"] == [[2, 21, 213], [7]]


def test_a_timer_may_set_the_next_and_clear_forgets_the_key():
    class Countdown(mt.Logic):
        left: int = 0
        since: datetime | None = None

        def on_event(self, event, context):
            self.left, self.since = self.left + event["v"], context.now
            context.set_timer(context.now + timedelta(hours=1))
            context.set_timer("30d", "never")

        def on_timer(self, name, context):
            context.emit(v=(context.now - self.since) // timedelta(hours=1))
            context.set_timer("1h")
            if context.now - self.since == timedelta(hours=self.left):
                context.clear()

    with harness(Countdown) as test:
        for hours in (3, 2):
            test.send("events", {"k": "a", "v": hours})
            test.advance("40d")
        assert test.get({"k": "a"}) == {"v_all": [1, 2, 3, 1, 2]}


def test_a_class_sees_lists_derived_columns_and_joined_dimensions():
    class Echo(mt.Logic):
        def on_event(self, event, context):
            context.emit(text=f"{context.key} {event['tags']} {event['double']} {event['tier']} {event['ts']:%Y}")

    tiers = mt.Dimension("tiers", key="k", schema={"k": str, "tier": str}, time="ts")
    rows = mt.process("rows", events.derive(double="v * 2").join(tiers).by("k"), Echo, emits={"text": str})
    pipeline = mt.Pipeline("classes", [rows.by("k").aggregate(text=mt.last("text").over("1d"))])
    given = {
        "tiers": [{"k": "a", "tier": "gold", "ts": T0}],
        "events": [{"k": "a", "id": 1, "v": 2, "tags": ["x"], "ts": T0}],
    }
    with Harness(pipeline, start=T0) as test:
        for source, [row] in given.items():
            test.send(source, row)
        test.advance("1h")
        assert test.get({"k": "a"}) == {"text_1d": "{'k': 'a'} ['x'] 4 gold 2025"}
        assert (
            mt.simulate(pipeline, given, [{"k": "a", "ts": test.now}])["text_1d"][0] == test.get({"k": "a"})["text_1d"]
        )


class Careless(mt.Logic):
    total: int = 0

    def on_event(self, event, context):
        self.total += 1
        match event["v"]:
            case 1:
                context.emit(w=1)
            case 2:
                context.emit(v="many")
            case 3:
                context.set_timer("0s")
            case 4:
                self.total = "four"
                return
            case 5:
                self.undeclared = 5
        context.emit(v=self.total)


@pytest.mark.parametrize(
    ("v", "cause"), [(1, "'w' is not in emits="), (2, "many"), (3, "timer|duration"), (4, "total"), (5, "undeclared")]
)
def test_a_mistake_in_a_call_is_blamed_on_it_and_leaves_the_state_alone(v, cause):
    with harness(Careless) as test:
        test.send("events", {"k": "a", "id": 1, "v": v}, {"k": "a", "id": 2, "v": 0})
        test.advance("2m")
        [letter] = test.dead_letters()
        assert test.get({"k": "a"}) == {"v_all": [1]}
    assert letter["record"]["v"] == v
    assert any(word in letter["cause"] for word in cause.split("|"))


def test_a_timer_that_fails_is_set_aside_with_its_state():
    class Forgetful(mt.Logic):
        v: int = 0

        def on_event(self, event, context):
            self.v = event["v"]
            context.set_timer("1m", "soon")

    with harness(Forgetful) as test:
        test.send("events", {"k": "a", "v": 8})
        test.advance("1h")
        [letter] = test.dead_letters()
    assert letter["record"] == {"k": "a", "timer": "soon", "state": {"v": 8}}
    assert "Forgetful.on_timer failed" in letter["cause"]


def test_an_emitted_row_that_a_function_refuses_holds_up_no_other():
    def inverse(v: int) -> float:
        return 1 / v

    rows = mt.process("rows", events.by("k"), Digits, emits={"v": int}).derive(inverse=inverse)
    with Harness(mt.Pipeline("classes", [rows.by().aggregate(total=mt.sum("inverse").over("1d"))])) as test:
        test.send("events", {"k": "a", "v": 0}, {"k": "b", "v": 4})
        test.advance("1h")
        assert test.get({}) == {"total_1d": 0.25}
        assert [letter["record"] for letter in test.dead_letters()] == [{"k": "a", "v": 0}]


def test_a_dict_keeps_its_order_and_may_have_any_keys():
    class Recent(mt.Logic):
        by_text: dict[str, int] = {}  # noqa: RUF012
        by_number: dict[int, datetime] = {}  # noqa: RUF012
        tags: set[str | None] = set()  # noqa: RUF012

        def on_event(self, event, context):
            self.by_text[str(event["v"])], self.by_number[event["v"]] = event["v"], context.now
            self.tags |= {None, "a"}
            context.emit(text=f"{list(self.by_text.values())} {list(self.by_number)} {len(self.tags)}")

    with harness(Recent, emits={"text": str}, text=mt.last("text").over("1d")) as test:
        for v in (3, 1, 2):
            test.send("events", {"k": "a", "v": v})
            test.advance("2m")
        assert test.get({"k": "a"}) == {"text_1d": "[3, 1, 2] [3, 1, 2] 2"}


def test_a_timer_may_be_set_with_a_timedelta():
    class Later(mt.Logic):
        def on_event(self, event, context):
            context.set_timer(timedelta(minutes=event["v"]))

        def on_timer(self, name, context):
            context.emit(v=context.now.minute)

    with harness(Later) as test:
        test.send("events", {"k": "a", "v": 7})
        test.advance("1h")
        assert test.get({"k": "a"}) == {"v_all": [7]}


@pytest.mark.parametrize(
    "member",
    [
        "LIMIT = NUMBER",
        "def on_event(self, event, context): return NUMBER\nclass L(L):",
        "KINDS = {'a', 'b', 'NUMBER'}",
        "seen: list[int] = msgspec.field(default_factory=lambda: [NUMBER])",
        "since: datetime = datetime(2025, 1, NUMBER)",
        "@property\n    def limit(self): return NUMBER",
        "@classmethod\n    def limit(cls): return NUMBER",
    ],
)
def test_editing_any_part_of_a_class_makes_another_stream(tmp_path, member):
    def states(number, name):
        (tmp_path / name).write_text(
            "import msgspec, muntin as mt\nfrom datetime import datetime\n"
            f"class L(mt.Logic):\n    {member.replace('NUMBER', number)}\n    def on_event(self, event, context): ...\n"
            "rows = mt.process('rows', mt.Source('s', {'k': str}, time='ts').by('k'), L)\n"
            "pipeline = mt.Pipeline('p', [rows.by().aggregate(n=mt.count().over('1h'))])"
        )
        return list(build(mt.load(tmp_path / name)).states)

    assert states("2", "a.py") == states("2", "b.py") != states("3", "c.py")


class WrongDefault(Digits):
    price: float = None


class Shared(Digits):
    seen = []  # noqa: RUF012


class Yields(mt.Logic):
    def on_event(self, event, context):
        yield {"v": 1}


class Awaits(Digits):
    async def on_timer(self, name, context):
        context.emit(v=1)


class NoDefault(Digits, kw_only=True):
    other: int


late = mt.Source("late", schema={"k": str}, time="ts", available="known")
hourly = mt.count().over(mt.Tumbling("1h"))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: mt.process("p", events, Digits), "keyed stream"),
        (lambda: mt.process("p", events.by("k"), dict), "subclass of mt.Logic"),
        (lambda: mt.process("p", events.by("k"), NoDefault), "needs a plain type and a default"),
        (lambda: mt.process("p", events.by("k"), Digits, emits={"k": str}), "'k' is taken"),
        (lambda: mt.process("p", events.by("k"), WrongDefault), "a default of that type.*price"),
        (lambda: mt.process("p", events.by("k"), Shared), "Shared.seen would be shared by all keys"),
        (lambda: mt.process("p", events.by("k"), Yields), "Yields.on_event must be a plain method"),
        (lambda: mt.process("p", events.by("k"), Awaits), "Awaits.on_timer must be a plain method"),
        (lambda: mt.process("p", events.by("k"), Digits, emits=["v"]), "emits= maps columns to their types"),
        (lambda: mt.process("p", late.by("k"), Digits), "available="),
        (lambda: mt.closed("c", events.by("k").aggregate(n=mt.count().over("1h"))), "Tumbling or Hopping"),
        (lambda: mt.closed("c", events.by().aggregate(n=hourly, m=mt.count().over(mt.Tumbling("1d")))), "the same"),
        (lambda: mt.closed("c", events.by().aggregate(n=mt.count(per="k").over(mt.Tumbling("1h")))), "a map"),
    ],
)
def test_a_mistaken_declaration_is_refused_at_once(declare, message):
    with pytest.raises(mt.DeclarationError, match=message):
        declare()
