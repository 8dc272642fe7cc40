from datetime import UTC, datetime
from decimal import Decimal

import pytest

from muntin.errors import DeclarationError, MuntinError, UnavailableError
from tests.inputs.mock_registry import avro_record
from tests.inputs.protos import Geo, OldPayment, Payment
from tests.inputs.reading import decode, shape

SECOND = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
OLD = avro_record(user="string", amount="int", ts=MILLIS)
NEW = avro_record(
    ts=MILLIS,
    geo=["null", avro_record("Geo", country="string")],
    amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    user="string",
)
SCHEMA = {"user": str, "amount": float, "country": str}
FIELDS = {"country": "geo.country"}


def test_avro_is_read_by_name_as_its_schema_evolves(registry, monkeypatch):
    monkeypatch.setenv("MUNTIN_SCHEMA_REGISTRY", registry.url)
    old = registry.avro(OLD, {"user": "a", "amount": 3, "ts": SECOND})
    new = registry.avro(NEW, {"user": "b", "amount": Decimal("12.50"), "ts": SECOND, "geo": {"country": "NO"}})
    frame = decode(shape(SCHEMA, codec="avro", fields=FIELDS), [old, new, old]).frame
    assert frame.rows() == [("a", 3.0, None, 10**6), ("b", 12.5, "NO", 10**6), ("a", 3.0, None, 10**6)]


def test_a_bad_avro_message_costs_only_itself(registry):
    good = registry.avro(OLD, {"user": "a", "amount": 3, "ts": SECOND})
    causes = {
        good[:-1]: "not valid avro",
        good + good[5:]: "bytes after its Avro record",
        good.replace(b"a", b"\xff"): "not valid avro",
        b"\0\0\0\0\x63" + good[5:]: "has no schema 99",
        b'{"user": "a"}': "not in the Schema Registry wire format",
        registry.avro("string", "text"): "not a record",
        None: "tombstone",
    }
    _, rows, bad = decode(shape(SCHEMA, codec="avro", registry=registry.url), [good, *causes, good])
    assert rows.tolist() == [0, 8]
    assert [cause for (_, cause), word in zip(bad, causes.values(), strict=True) if word not in cause] == []


@pytest.mark.parametrize("outage", ["hang up", (503, "busy"), (401, "{}"), (404, "a proxy"), (200, "<html>")])
def test_a_registry_that_is_down_makes_no_message_bad(registry, outage):
    avro = shape(SCHEMA, codec="avro", registry=registry.url.replace("//", "//user:secret@"))
    message = registry.avro(OLD, {"user": "a", "amount": 3, "ts": SECOND})
    registry.outage = outage
    with pytest.raises(UnavailableError, match="Schema Registry") as failure:
        decode(avro, [message])
    assert "secret" not in f"{failure.value} {avro}"
    registry.outage = None
    assert decode(avro, [message]).frame.rows() == [("a", 3.0, None, 10**6)]
    registry.outage = outage
    assert decode(avro, [message]).rows.tolist() == [0]


def test_avro_with_no_registry_says_how_to_name_one(monkeypatch):
    monkeypatch.delenv("MUNTIN_SCHEMA_REGISTRY", raising=False)
    with pytest.raises(MuntinError, match="registry= or MUNTIN_SCHEMA_REGISTRY"):
        decode(shape(SCHEMA, codec="avro"), [b"\0\0\0\0\1\0"])


def test_an_avro_key_names_the_row_that_a_tombstone_deletes(registry):
    users = shape({"user": str, "amount": float}, key="user", codec="avro", registry=registry.url)
    keys = [registry.avro(avro_record("Key", user="string"), {"user": "a"}), registry.avro("string", "b"), b"c"]
    assert decode(users, [None] * 3, keys=keys, timestamps=[1] * 3).frame.rows() == [
        (k, None, 1000, True) for k in "abc"
    ]


def test_protobuf_is_read_by_field_number_as_its_schema_evolves(registry):
    old = registry.protobuf(OldPayment(user="a", ts={"seconds": 1}))
    new = registry.protobuf(
        Payment(user="b", amount=2.5, ts={"nanos": 1000}, status=1, geo={"country": "NO"}, tags=["x"])
    )
    newer = shape(SCHEMA | {"status": str, "tags": list[str]}, codec="protobuf", message=Payment, fields=FIELDS)
    assert decode(newer, [old, new]).frame.rows() == [
        ("a", 0.0, None, "OPEN", [], 10**6),
        ("b", 2.5, "NO", "PAID", ["x"], 1),
    ]
    older = shape({"user": str}, codec="protobuf", message=OldPayment)
    assert decode(older, [old, new]).frame.rows() == [("a", 10**6), ("b", 1)]


def test_a_bad_protobuf_message_costs_only_itself(registry):
    good = registry.protobuf(Payment(user="a", ts={"seconds": 1}))
    messages = [good[:-1], registry.protobuf(Geo(country="NO")), registry.protobuf(Payment(user="a")), good]
    _, rows, bad = decode(shape({"user": str}, codec="protobuf", message=Payment), messages)
    assert rows.tolist() == [3]
    words = ["not valid protobuf", "not a Payment", "the time is missing"]
    assert [cause for (_, cause), word in zip(bad, words, strict=True) if word not in cause] == []


def test_a_column_that_the_protobuf_class_lacks_is_refused_when_declared():
    with pytest.raises(DeclarationError, match="Geo has no field 'county': did you mean 'country'"):
        shape(SCHEMA, codec="protobuf", message=Payment, fields={"country": "geo.county"})
