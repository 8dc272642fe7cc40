"""The SQL form gives the plan that Python gives, and says where a mistake is."""

import random
import re
from pathlib import Path

import pytest

import muntin as mt
from muntin.planner import build
from muntin.planner.sql.statements import compile_sql

HELPERS = """
import muntin as mt

def fee(amount) -> float:
    return None if amount is None else amount / 10

product = mt.custom("product", lift=float, merge=lambda a, b: a * b, finish=float, returns=float)
"""

SCRIPT = """
-- Payments, with a comment; and a semicolon in it.
CREATE PIPELINE risk (price DOUBLE);
CREATE SOURCE payments (
    user TEXT, merchant VARCHAR, amount DOUBLE, status TEXT, tags TEXT[], "the day" INT
) WITH (time = 'ts', unit = 'ms', grace = '1h', fields = {'status': 'outcome.status'});
CREATE SOURCE refunds (user TEXT, amount DOUBLE) WITH (time = 'at', topic = 'refunds.v2');
CREATE DIMENSION merchants (merchant TEXT, category TEXT) WITH (key = 'merchant', time = 'ts', unit = 'ms');
CREATE FUNCTION fee(amount DOUBLE) RETURNS DOUBLE AS 'sql_helpers:fee';
CREATE AGGREGATE product AS 'sql_helpers:product';

CREATE VIEW paid AS
    SELECT *, amount > 500 AS large FROM payments LEFT JOIN merchants USING (merchant) WHERE status = 'paid';
CREATE VIEW tagged AS SELECT unnest(tags) AS tag, amount FROM paid;
CREATE VIEW moves AS SELECT user, amount FROM paid UNION ALL SELECT -amount AS amount, user FROM refunds;

CREATE FEATURE payments AS SELECT count(*) OVER ('1h', '1d') FROM paid GROUP BY user;
CREATE FEATURE spend AS SELECT sum(amount) OVER ('1h', sliding('90d', step => '1h')) FROM paid GROUP BY user
    WITH (description = 'What it''s spent');
create feature large as select COUNT() filter (where large) over (tumbling('1d', tz => 'Asia/Shanghai'))
    from paid group by user;
CREATE FEATURE recent AS SELECT last([merchant, "the day"], n => 20) OVER (session('30m')) FROM paid GROUP BY user;
CREATE FEATURE kinds AS SELECT count(DISTINCT category) OVER (hopping('1d', '1h', name => 'day'))
    FROM paid GROUP BY user;
CREATE FEATURE fees AS SELECT avg(fee(amount), per => category) OVER (lifetime()) FROM paid GROUP BY user;
CREATE FEATURE spread AS SELECT quantile(amount, [0.5, .99]) OVER ('7d') FROM paid GROUP BY user;
CREATE FEATURE grown AS SELECT product(amount) OVER ('1d') FROM paid GROUP BY user;
CREATE FEATURE tags AS SELECT top_k(tag, 3, weight => amount) OVER ('1d') FROM tagged WITH (isolate = 'tags');
CREATE FEATURE net AS SELECT sum(amount) OVER ('1d') FROM moves WHERE amount IS DISTINCT FROM 0 GROUP BY user;
CREATE FEATURES FROM merchants;
CREATE ROLE payee FOR spend WITH (user = 'payee_id');
CREATE FEATURE burst AS spend_1h / nullif(spend_90d, 0) + fee(price)
"""


@pytest.fixture
def helpers(tmp_path, monkeypatch):
    (tmp_path / "sql_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    return __import__("sql_helpers")


def in_python(helpers):
    schema = {"user": str, "merchant": str, "amount": float, "status": str, "tags": list[str], "the day": int}
    payments = mt.Source("payments", schema, time="ts", unit="ms", grace="1h", fields={"status": "outcome.status"})
    refunds = mt.Source("refunds", {"user": str, "amount": float}, time="at", topic="refunds.v2")
    merchants = mt.Dimension("merchants", "merchant", {"merchant": str, "category": str}, time="ts", unit="ms")
    paid = payments.where("status = 'paid'").join(merchants).derive(large="amount > 500", fee=helpers.fee)
    users, moves = paid.by("user"), mt.union(refunds.derive(amount="-amount"), paid).where("amount is distinct from 0")
    spend = users.aggregate(spend=mt.sum("amount").over("1h", mt.Sliding("90d", step="1h")))
    items = [
        users.aggregate(payments=mt.count().over("1h", "1d")),
        spend.describe(spend="What it's spent"),
        users.aggregate(
            large=mt.count(where="large").over(mt.Tumbling("1d", tz="Asia/Shanghai")),
            recent=mt.last(["merchant", "the day"], n=20).over(mt.Session("30m")),
            kinds=mt.distinct("category").over(mt.Hopping("1d", "1h", name="day")),
            fees=mt.mean("fee", per="category").over(mt.Lifetime()),
            spread=mt.quantile("amount", [0.5, 0.99]).over("7d"),
            grown=helpers.product("amount").over("1d"),
        ),
        paid.explode("tags").by().aggregate(tags=mt.top_k("tags", 3, weight="amount").over("1d")).isolate("tags"),
        moves.by("user").aggregate(net=mt.sum("amount").over("1d")),
        merchants,
        spend.describe(spend="What it's spent").role("payee", user="payee_id"),
        mt.Derived(burst="spend_1h / nullif(spend_90d, 0) + price / 10"),
    ]
    return mt.Pipeline("risk", items, request={"price": float})


def test_a_sql_file_compiles_to_the_same_plan_as_python(tmp_path, helpers):
    (tmp_path / "features.sql").write_text(SCRIPT.replace("\n", "\r\n"), encoding="utf-8-sig")
    sql, python = build(mt.load(tmp_path / "features.sql")), build(in_python(helpers))

    assert (sql.name, sql.outputs, sql.features, sql.pools) == ("risk", python.outputs, python.features, python.pools)
    for state, spec in python.states.items():
        mine = sql.states[state]
        assert (mine.types, mine.measures, mine.grace) == (spec.types, spec.measures, spec.grace)
    assert {name: (each.shape, each.topic, sql.columns(name)) for name, each in sql.sources.items()} == {
        name: (each.shape, each.topic, python.columns(name)) for name, each in python.sources.items()
    }
    inputs = {"spend_1h": [1.0], "spend_90d": [4.0], "price": [20.0]}
    assert sql.request(["burst"]).derive_lists(inputs, 1) == {"burst": [2.25]}


def test_a_view_reads_its_source_and_not_its_own_new_columns(tmp_path):
    (tmp_path / "swap me.sql").write_text(
        "CREATE SOURCE s (a INT, b INT) WITH (time = 'ts', unit = 's');"
        "CREATE VIEW v AS SELECT a AS b, b AS a FROM s WHERE a = 1;"
        "CREATE FEATURE x AS SELECT sum(a * 10 + b) OVER ('1h') FROM v"
    )
    pipeline = mt.load(tmp_path / "swap me.sql")
    events = [{"a": 1, "b": 2, "ts": 1}, {"a": 2, "b": 1, "ts": 1}]
    assert pipeline.name == "swap_me"
    assert mt.simulate(pipeline, {"s": events}, [{"ts": 2}])["x_1h"].to_list() == [21]


SOURCE = "CREATE SOURCE s (k TEXT, v DOUBLE) WITH (time = 'ts');\n"
COUNT = "CREATE FEATURE n AS SELECT count() OVER ('1h') FROM s;\n"


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ("CREATE »FEATUR n AS 1", "did you mean 'FEATURE'?"),
        ("CREATE SOURCE t (k »STRNG) WITH (time = 'ts')", "'STRNG' is not a type"),
        ("CREATE SOURCE t (k TEXT) »WITH (time = 'ts', unt = 'ms')", "did you mean 'unit'?"),
        ("CREATE SOURCE t (k TEXT)»", "time= names the column"),
        ("CREATE SOURCE »s (k TEXT) WITH (time = 'ts')", "the name 's' is taken"),
        ("CREATE VIEW w AS SELECT * FROM »ss", "did you mean 's'?"),
        ("CREATE VIEW w AS SELECT *\n  FROM s\n  WHERE v > 1 AND\n     »vv < 2", "did you mean 'v'?"),
        ("CREATE VIEW w AS SELECT »v + 1 FROM s", "a name, with AS"),
        ("CREATE VIEW w AS SELECT k, 1 + »now() AS t FROM s", "now() is refused"),
        ("CREATE VIEW w AS SELECT v, »v + 1 AS v FROM s", "two columns named 'v'"),
        ("CREATE VIEW w AS SELECT unnest([v]) AS a, unnest(»[v]) AS b FROM s", "one unnest()"),
        ("CREATE FEATURE n AS SELECT sum(v, where => v > 1) »FILTER (WHERE v < 3) OVER ('1h') FROM s", "given twice"),
        ("CREATE SOURCE t (k TEXT) »WITH (time = 'ts', key = 5)", "key= is for a Dimension"),
        ("CREATE VIEW w AS SELECT k FROM s »JOIN d", "write LEFT JOIN"),
        ("CREATE VIEW w AS SELECT k FROM s UNION ALL »SELECT v FROM s", "only one side has 'k'"),
        ("CREATE VIEW w AS SELECT * FROM s WHERE k = »'open", "left open"),
        ("CREATE VIEW w AS SELECT * FROM s WHERE v >\n 1 »2", "cannot read"),
        ("CREATE FEATURE n AS SELECT »summ(v) OVER ('1h') FROM s", "did you mean 'sum'?"),
        ("CREATE FEATURE n AS SELECT »sum(k) OVER ('1h') FROM s", "sum() needs a number"),
        ("CREATE FEATURE n AS SELECT »largest(v) OVER ('1h') FROM s", "missing a required argument: 'n'"),
        ("CREATE FEATURE n AS SELECT sum(v) »FROM s", "expected OVER"),
        ("CREATE FEATURE n AS SELECT sum(v) OVER ('1h', »'1 hour') FROM s", "is not a duration"),
        ("CREATE FEATURE n AS SELECT sum(v) FILTER (WHERE »v) OVER ('1h') FROM s", "must be true or false"),
        ("CREATE FEATURE n AS SELECT sum(v) OVER ('1h') FROM s GROUP BY k, »kk", "did you mean 'k'?"),
        (COUNT + COUNT.replace("n AS", "»n AS"), "there are two of that name"),
        (COUNT + "CREATE FEATURE d AS »n_1hr + 1", "did you mean 'n_1h'?"),
        (COUNT + "CREATE FEATURE d AS n_1h + »lower(n_1h)", "lower() takes (str), not (int)"),
        (COUNT + "CREATE FEATURE d AS »d + n_1h", "reads itself"),
        ("CREATE FUNCTION f(x INT) RETURNS INT AS »'no_such_module:f'", "cannot import"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_column(statements, cause):
    *lines, last = (SOURCE + statements).partition("»")[0].split("\n")
    with pytest.raises(mt.DeclarationError) as raised:
        compile_sql((SOURCE + statements.replace("»", "")).encode(), Path("f.sql"))
    assert str(raised.value).startswith(f"f.sql, line {len(lines) + 1}, column {len(last) + 1}: ")
    assert cause in str(raised.value)


def test_a_role_takes_the_features_of_every_statement_of_that_name():
    counts = "".join(f"CREATE FEATURE n AS SELECT count() OVER ('{it}') FROM s GROUP BY k;" for it in ("1h", "1d"))
    pipeline = compile_sql(f"{SOURCE}{counts} CREATE ROLE r FOR n".encode(), Path("f.sql"))
    assert build(pipeline).outputs == ("n_1h", "n_1d", "r_n_1h", "r_n_1d")


def damaged(rng):
    if rng.random() < 0.25:
        content = bytearray(SCRIPT.encode())
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        return bytes(content[: rng.choice([len(content), rng.randrange(len(content))])])
    words = re.findall(r"'[^']*'|\w+|\s+|.", SCRIPT)
    spots = [index for index, word in enumerate(words) if word.strip()]
    odd = ["", "(" * 500, "[" * 500, "-1", "1e999", "9" * 5000, "NULL", "[]", "{}", "[[1]]", "''", '""', "TRUE", "\0"]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice(spots)
        words[at] = rng.choice([rng.choice(odd), words[rng.choice(spots)], f"{words[at]} {words[rng.choice(spots)]}"])
    return "".join(words).encode()


def test_damaged_sql_compiles_or_gives_a_placed_error_and_nothing_else(helpers):
    rng, refused = random.Random(7), 0
    for _ in range(300):
        try:
            build(compile_sql(damaged(rng), Path("f.sql")))
        except mt.DeclarationError as error:
            assert re.match(r"f\.sql, line \d+, column \d+: \S", str(error))
            refused += 1
    assert 200 < refused < 300
