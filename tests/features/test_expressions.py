"""SQL expressions, against literals, against SQLite, and against themselves in other spellings and batch sizes."""

import math
import random
import sqlite3
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from muntin.columns import DTYPES
from muntin.errors import DeclarationError
from muntin.features.expressions.catalog import FORMS
from muntin.features.expressions.compile import to_polars
from muntin.features.expressions.nodes import INFIX, column
from muntin.features.expressions.normal import normalized
from muntin.features.expressions.parse import bind

BIG = 2**63 - 1
NOON = datetime(2025, 3, 9, 12, 30, 15, tzinfo=UTC)
ROW = {
    "i": ("int", -7),
    "big": ("int", BIG),
    "x": ("float", 2.5),
    "s": ("str", "Héllo, wörld"),
    "b": ("bool", True),
    "t": ("datetime", NOON),
    "tags": ("list[str]", ["b", "a", None, "b"]),
    "ns": ("list[int]", [3, 1, 2]),
    "no_int": ("int", None),
    "no_bool": ("bool", None),
    "no_str": ("str", None),
    "order": ("int", 1),
    "my col": ("int", 2),
}
SCOPE = {name: column(name, DTYPES[kind]) for name, (kind, _) in ROW.items()}
FRAME = pl.DataFrame([pl.Series(name, [value], DTYPES[kind]) for name, (kind, value) in ROW.items()])


def evaluate(node, frame):
    result = frame.with_columns(to_polars(node).alias("result"))["result"]
    assert result.dtype == node.dtype, node.text
    return result.to_list()


# fmt: off
VALUES = {
    "7 / 2": 3.5, "i // 2": -3, "i % 3": -1, "7 % -3": 1, "x % 2": 0.5, "-i": 7, "2 ^ 10": 1024.0, "1 + 2 * 3": 7,
    "1 / 0": None, "i % 0": None, "i // 0": None, "ln(0)": None, "sqrt(-1)": None, "exp(1000)": None,
    "1 / (x * 1e308)": None, "x * 1e308 - x * 1e308 > 0": None, "coalesce(x / 0, -1)": -1.0,
    "big + 1": None, "big * 2": None, "-big - 2": None, "big - 1": BIG - 1, "abs(-big - 1)": None,
    "-9223372036854775808": -(2**63), "list_sum([big, 1])": None, "big * 2.0": 2.0**64,
    "round(x)": 3.0, "round(-x)": -3.0, "round(1234.567, 2)": 1234.57, "round(1250.0, -2)": 1300.0, "floor(-x)": -3.0,
    "ceil(x)": 3.0, "trunc(-x)": -2.0, "sign(i)": -1, "log(2, 8)": 3.0, "log10(100)": 2.0, "log2(8)": 3.0,
    "round(haversine_km(51.5, -0.12, 48.85, 2.35))": 343.0, "greatest(i, x, no_int)": 2.5, "least(no_int, 3)": 3,
    "no_int + 1": None, "no_int = no_int": None, "no_bool AND false": False, "no_bool OR true": True,
    "no_bool AND true": None, "NOT no_bool": None, "no_int IS NULL": True, "i IS NOT NULL": True, "i = NULL": None,
    "no_bool IS NOT TRUE": True, "no_int IS DISTINCT FROM 1": True, "no_int IS NOT DISTINCT FROM NULL": True,
    "i IN (1, -7)": True, "i IN (1, NULL)": None, "i NOT IN (1, NULL)": None, "i IN (-7, NULL)": True,
    "no_int IN (1, 2)": None, "x IN (1, 2.5)": True, "i BETWEEN -7 AND 0": True, "i NOT BETWEEN 0 AND no_int": True,
    "nullif(i, -7)": None, "nullif(i, no_int)": -7, "ifnull(no_str, 'none')": "none", "if(no_bool, 1, 2)": 2,
    "CASE WHEN i > 0 THEN 'up' WHEN i < 0 THEN 'down' END": "down", "CASE i WHEN 1 THEN 1 ELSE x END": 2.5,
    "CASE WHEN no_bool THEN 1 END": None, "order": 1, "my col": 2, '"my col" + "order"': 3,
    "s LIKE 'H_llo%'": True, "s LIKE 'h%'": False, "s ILIKE 'hÉ%'": True, "s NOT LIKE '%.%'": True,
    "'50%' LIKE '50!%' ESCAPE '!'": True, "'501' NOT LIKE '50!%' ESCAPE '!'": True, "'a\nb' LIKE 'a_b'": True,
    "upper(s)": "HÉLLO, WÖRLD", "length(s)": 12, "substr(s, 2, 4)": "éllo", "substring(s FROM 8)": "wörld",
    "substr(s, 0, 2)": "H", "substr(s, 1, no_int)": None, "left(s, 2)": "Hé", "right(s, 3)": "rld",
    "trim('  a ')": "a", "trim(LEADING '0' FROM '0070')": "70", "s || no_str": None, "'n' || i": "n-7",
    "concat('a', no_str, 1)": "a1", "concat_ws('-', 'a', no_str, 'b')": "a-b",
    "replace(s, 'l', '$1')": "Hé$1$1o, wör$1d",
    "strpos(s, 'w')": 8, "position('?' IN s)": 0, "contains(s, '.')": False, "starts_with(s, 'Hé')": True,
    "lpad('7', 3, '0')": "007", "split_part('a@b.c', '@', 2)": "b.c", "split_part('a', '@', 2)": "",
    "split('a b', ' ')": ["a", "b"], "regexp_matches(s, 'w.r')": True, "regexp_extract('id=42', '=(\\d+)', 1)": "42",
    "regexp_replace('a1b22', '\\d+', '#')": "a#b#", "'it''s'": "it's",
    "cast(' 42 ' AS INT)": 42, "cast('4x' AS INT)": None, "'nan'::DOUBLE": None, "cast(x AS BIGINT)": 2,
    "cast(1e30 AS BIGINT)": None, "cast('Yes' AS BOOLEAN)": True, "cast('maybe' AS BOOLEAN)": None, "b::INT": 1,
    "cast(t AS TEXT)": "2025-03-09T12:30:15.000000Z", "cast(s AS TIMESTAMP)": None,
    "cast(lower('2025-03-09 20:30:15+08:00') AS TIMESTAMP)": NOON, "cast(t AS TEXT)::TIMESTAMP": NOON,
    "hour(t)": 12, "hour(t, 'America/New_York')": 8, "extract(dow FROM t)": 0, "isodow(t)": 7,
    "date_part('month', t)": 3,
    "date_trunc('day', t, 'Asia/Kolkata')": datetime(2025, 3, 8, 18, 30, tzinfo=UTC), "t > '2025-03-09'": True,
    "t - INTERVAL 1 DAY": NOON - timedelta(1), "epoch(t - TIMESTAMP '2025-03-09 12:30:00')": 15.0,
    "t IN ('2025-03-09T12:30:15Z', '2020-01-01')": True, "to_timestamp(1e18)": None, "to_timestamp(epoch(t))": NOON,
    "date_diff('hour', '2025-03-09 10:45', t)": 1, "strftime(t, '%Y-%m')": "2025-03", "strptime(s, '%d/%m/%Y')": None,
    "len(tags)": 4, "tags[1]": "b", "ns[-1]": 2, "ns[9]": None, "ns[0]": None, "list_contains(tags, 'a')": True,
    "'z' IN tags": False, "list_contains(tags, no_str)": None, "list_distinct(tags)": ["b", "a"], "list_sum(ns)": 6,
    "list_avg(ns)": 2.0, "list_sort(ns)": [1, 2, 3], "list_slice(ns, 2, 3)": [1, 2], "list_join(tags, '|')": "b|a|b",
    "[i, x]": [-7.0, 2.5], "list_intersect(ns, [2, 3, 4])": [2, 3], "list_concat(ns, [0])": [3, 1, 2, 0],
}
# fmt: on


@pytest.mark.parametrize(("text", "expected"), VALUES.items())
def test_an_expression_has_its_value_in_sql(text, expected):
    node = bind(text, SCOPE)
    for form in (node, normalized(node)):
        (value,) = evaluate(form, FRAME)
        assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("now()", "now() is refused"),
        ("t < current_timestamp", "now() is refused"),
        ("random() < 0.5", "random() is refused"),
        ("tag + 1", "there is no column 'tag'; did you mean 'tags'?"),
        ("lenght(s)", "did you mean 'length'?"),
        ("s + 1", "not (str, int)"),
        ("i = '7'", "not (int, str)"),
        ("i AND b", "not (int, bool)"),
        ("CASE WHEN b THEN 1 ELSE 'a' END", "of one type, not int and str"),
        ("sum(i)", "is an aggregate"),
        ("regexp_matches(s, '(')", "regex"),
        ("s LIKE no_str", "constant"),
        ("hour(t, 'Asia/Shangai')", "Asia/Shanghai"),
        ("t > 'yesterday'", "not an ISO 8601 time"),
        ("t + INTERVAL 1 MONTH", "not a unit here"),
        ("cast(tags AS INT)", "list[str] cannot be cast to int"),
        ("log(x)", "use ln or log10"),
        ("9223372036854775808", "does not fit"),
        ("i IN (SELECT 1)", "not supported"),
        ("i +", "cannot read"),
        ("i; x", "not one expression"),
        ("'open", "left open"),
        ("", "not one expression"),
        ("(" * 2000 + "1" + ")" * 2000, "cannot read"),
        ("i" + " + i" * 150, "100 levels deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(DeclarationError) as raised:
        bind(text, SCOPE)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "b AND no_bool",
            "no_bool and b",
            "(b) AND (no_bool AND b)",
            "NOT (NOT b OR NOT no_bool)",
            "b = true AND no_bool",
        ],
        ["x > 5", "5 < x", "x > 5.0", "NOT x <= 5", "x>5 /* large */"],
        ["i BETWEEN 1 AND 2", "i <= 2 and i >= 1"],
        ["s IN ('a', 'b')", "s in ('b', 'a', 'b')"],
        ["s <> 'a'", "s != 'a'", "s NOT IN ('a')", "not 'a' == s"],
        ["i * x + 1", "1 + x * i"],
        ["LENGTH(s)", "len(s)", 'length("s")'],
        ["if(b, 1, 2)", "case when b then 1 else 2 end"],
    ],
)
def test_spellings_of_one_computation_have_one_normal_form(spellings):
    assert len({normalized(bind(text, SCOPE)).text for text in spellings}) == 1


def test_division_by_a_constant_is_exact_in_a_batch_of_any_size():
    frame = pl.DataFrame({"x": [float(each) for each in range(100)]})
    assert evaluate(bind("x / 10", SCOPE), frame) == [each / 10 for each in range(100)]
    assert evaluate(bind("(x + 1) / 10", SCOPE), frame) == [each / 10 for each in range(1, 101)]
    assert evaluate(bind("x / 10", SCOPE), frame.with_columns(x=pl.lit(3.0))) == [0.3] * 100
    assert evaluate(bind("x % 49", SCOPE), frame) == [each % 49 for each in range(100)]


def test_a_thousand_alternatives_are_one_flat_condition():
    assert evaluate(bind(" OR ".join(f"i = {-each}" for each in range(1000)), SCOPE), FRAME) == [True]


def random_logic(rng, kind, depth):
    if depth == 0:
        return rng.choice({"B": ["p", "q", "true"], "N": ["m", "n", "0", "2", "-1", "nullif(1, 1)"]}[kind])
    forms = {
        "B": "B and B|B or B|not B|N < N|N >= N|N = N|N <> N|N is null|N in (N, N)|N not between N and N|B = B|B is B",
        "N": "N + N|N - N|N * N|N % N|coalesce(N, N)|nullif(N, N)|case when B then N else N end|abs(N)|- N",
    }
    form = rng.choice(forms[kind].replace("B is B", "B is not distinct from B").split("|"))
    return "(" + "".join(random_logic(rng, it, rng.randrange(depth)) if it in "BN" else it for it in form) + ")"


def test_nulls_and_logic_agree_with_sqlite_before_and_after_normalizing():
    rng, truths, numbers = random.Random(1), (True, False, None), (-3, 0, 2, None)
    rows = [(p, q, m, n) for p in truths for q in truths for m in numbers for n in numbers]
    frame = pl.DataFrame(rows, schema=["p", "q", "m", "n"], orient="row")
    scope = {name: column(name, dtype) for name, dtype in frame.schema.items()}
    database = sqlite3.connect(":memory:")
    database.execute("create table t (p, q, m, n)")
    database.executemany("insert into t values (?, ?, ?, ?)", rows)
    for _ in range(250):
        text = random_logic(rng, rng.choice("BBN"), 4)
        expected = [value for (value,) in database.execute(f"select {text.replace('not distinct from', '')} from t")]
        node = bind(text, scope)
        assert evaluate(node, frame) == evaluate(normalized(node), frame) == expected, text
    database.close()


AWKWARD = {
    "int": [0, 1, -2, BIG, -BIG - 1, None],
    "float": [0.0, -1.5, 0.5, 1e308, -1e-320, None],
    "str": ["", "a", "é,a", "2025-01-01", "%", None],
    "bool": [True, False, None],
    "datetime": [NOON, datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC), None],
    "list[int]": [[], [BIG, BIG], [None, 1], None],
    "list[float]": [[], [1e308, 1e308], [None, 0.5], None],
    "list[str]": [[], ["a", None], [""], None],
}
CONSTANTS = {
    "int": ["0", "1", "-2", "9223372036854775807"],
    "float": ["0.0", "1.5", "-1e308"],
    "str": ["''", "'a'", "'UTC'", "'day'", "'%Y-%m-%d'", "'America/Sao_Paulo'"],
    "bool": ["true"],
    "datetime": ["TIMESTAMP '2025-01-01'"],
    "interval": ["INTERVAL 1 DAY", "INTERVAL '-9000 weeks'"],
}


def random_call(rng, name, signature):
    shared, args = rng.choice(["int", "float", "str"]), []
    for param in signature.split()[:-2]:
        for _ in range(rng.randint(1, 3) if "*" in param else rng.randint("?" not in param, 1)):
            kind = param.rstrip("!?*").replace("T", shared).replace("any", shared)
            constant = kind in CONSTANTS and ("!" in param or kind == "interval" or rng.random() < 0.3)
            args.append(rng.choice(CONSTANTS[kind]) if constant else f'"{kind}{rng.randrange(2)}"')
    if name in INFIX:
        return f" {name} ".join(f"({arg})" for arg in args)
    special = {"in": "{} IN ({})", "like": "{} LIKE {}", "ilike": "{} ILIKE {}"}
    if name in special:
        return special[name].format(args[0], ", ".join(args[1:]) if name == "in" else args[1])
    return f"[{', '.join(args)}]" if name == "list" else f"{name}({', '.join(args)})"


@pytest.mark.parametrize("name", sorted(FORMS.keys() - {"time"}))
def test_no_value_makes_a_function_fail_or_depend_on_its_batch(name):
    rng = random.Random(name)
    columns = {f"{kind}{copy}": kind for kind in AWKWARD for copy in range(2)}
    frame = pl.DataFrame(
        [pl.Series(it, rng.choices(AWKWARD[kind], k=40), DTYPES[kind]) for it, kind in columns.items()]
    )
    scope, nodes = {it: column(it, DTYPES[kind]) for it, kind in columns.items()}, set()
    for _ in range(60):
        try:
            nodes.add(bind(random_call(rng, name, rng.choice(FORMS[name]).signature), scope))
        except DeclarationError:
            continue
        if len(nodes) == 6:
            break
    assert nodes
    for node in nodes:
        values = evaluate(node, frame)
        assert all(math.isfinite(each) for each in values if isinstance(each, float)), node.text
        assert [evaluate(node, frame[row : row + 1])[0] for row in range(8)] == values[:8], node.text
        assert evaluate(node, frame.clear()) == []
