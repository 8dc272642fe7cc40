"""One small table of payments, saved in each of the ways that people save tables."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

SCHEMA = {"user": str, "shop": str, "items": int, "amount": float}

ROWS = [
    ("007", "Café, Noir", 3, 12.5, datetime(2025, 3, 4, 10, 0, tzinfo=UTC)),
    ("NA", "books", None, 1234.75, datetime(2025, 3, 4, 11, 30, 15, 250000, tzinfo=UTC)),
    ("007", "games", 1200, None, datetime(2025, 3, 13, 9, 5, tzinfo=UTC)),
]

CSV = """user,shop,items,amount,ts
007,"Café, Noir",3,12.5,2025-03-04T10:00:00Z
NA,books,,1234.75,2025-03-04T11:30:15.250Z
007,games,1200,,2025-03-13T09:05:00Z
"""
HEADER, *LINES = CSV.splitlines()
FRAME = pl.DataFrame(ROWS, schema=[*SCHEMA, "ts"], orient="row")
JSON_LINES = FRAME.write_ndjson()


def separated(delimiter):
    return CSV.replace(",", delimiter).replace(f"Café{delimiter}", "Café,")


def with_times(*times):
    return "\n".join([HEADER, *(f"{line.rpartition(',')[0]},{time}" for line, time in zip(LINES, times, strict=True))])


def text(content, name="t.csv", encoding="utf-8"):
    def save(folder):
        (folder / name).write_bytes(content.encode(encoding))
        return folder / name

    return save


def compressed(content, name):
    def save(folder):
        with xopen(folder / name, "wb") as file:
            file.write(content.encode())
        return folder / name

    return save


def parquet(table, **options):
    def save(folder):
        pq.write_table(table, folder / "t.parquet", **options)
        return folder / "t.parquet"

    return save


def retyped(**types):
    table = FRAME.to_arrow()
    for name, dtype in types.items():
        table = table.set_column(table.schema.get_field_index(name), name, table[name].cast(dtype))
    return table


def partitioned(suffix, write):
    def save(folder):
        for (user,), rows in FRAME.group_by("user"):
            (folder / "t" / f"user={user}").mkdir(parents=True)
            write(rows.drop("user"), folder / "t" / f"user={user}" / f"part-0{suffix}")
        (folder / "t" / "_SUCCESS").touch()
        (folder / "t" / ".part-0.crc").write_bytes(b"\xff")
        return folder / "t"

    return save


def globbed(folder):
    (folder / "_a.csv").write_text(f"{HEADER}\n{LINES[0]}\n", encoding="utf-8")
    (folder / "b.csv").write_text(FRAME[1:].select(reversed(FRAME.columns)).write_csv(), encoding="utf-8")
    return folder / "*.csv"


def gzip_members(folder):
    (folder / "t.csv.gz").write_bytes(b"".join(gzip.compress(line.encode()) for line in CSV.splitlines(True)))
    return folder / "t.csv.gz"


DECIMALS = FRAME.with_columns(
    items=pl.Series([Decimal("3.00"), None, Decimal("1200.00")]), amount=pl.col("amount").cast(pl.Decimal(10, 2))
)

FORMS = {
    "csv": text(CSV),
    "tsv": text(separated("\t"), "t.tsv"),
    "semicolons": text(separated(";")),
    "pipes": text(separated("|"), "t.txt"),
    "a byte-order mark": text(CSV, encoding="utf-8-sig"),
    "crlf": text(CSV.replace("\n", "\r\n")),
    "no last line end": text(CSV.strip()),
    "blank rows": text("\n" + CSV.replace("\n", "\n\n")),
    "rows of empty cells and spaces": text(CSV + ",,,,\n  \n"),
    "a title": text("Payments by user, March; draft\n\n" + separated(";")),
    "a header in another case": text(CSV.replace(HEADER, " USER , Shop,Items ,AMOUNT,Ts")),
    "spaces after commas": text(separated(", ")),
    "everything quoted": text(FRAME.write_csv(quote_style="always")),
    "extra and unnamed columns": text("\n".join([f",{HEADER},note,", *(f'7,{line},"a\nb",' for line in LINES)])),
    "NA for missing numbers": text(CSV.replace(",,1234", ",NA,1234").replace("1200,,", "1200, n/a ,")),
    "integers written 3.0": text(CSV.replace(",3,", ",3.0,").replace("1200", "1200.00")),
    "a space for the T": text(with_times("2025-03-04 10:00:00", "2025-03-04 11:30:15.25", "2025-03-13 9:05")),
    "mixed offsets and precisions": text(
        with_times("2025-03-04T18:00+08", "2025-03-04T06:00:15.250000999-05:30", "20250313T090500Z")
    ),
    "unsorted rows": text("\n".join([HEADER, *reversed(LINES)])),
    "gzip": compressed(CSV, "t.csv.gz"),
    "gzip of several members": gzip_members,
    "zstd": compressed(JSON_LINES, "t.jsonl.zst"),
    "json lines": text(JSON_LINES, "t.jsonl"),
    "json lines from windows": text(JSON_LINES.replace("\n", "\r\n\r\n"), "t.log", "utf-8-sig"),
    "json lines from pandas": text(
        "\n".join(json.dumps(row, default=str) for row in FRAME.to_pandas().to_dict("records")), "t.json"
    ),
    "a json array": text(FRAME.write_json(), "t.json"),
    "an indented json array from pandas": text(
        json.dumps(FRAME.to_pandas().to_dict("records"), default=str, indent=2), "t.json"
    ),
    "a json array on a line longer than any event": text(FRAME.write_json().replace("},", "}," + " " * 2**23, 1)),
    "parquet": parquet(FRAME.to_arrow()),
    "int96 times": parquet(FRAME.to_arrow(), use_deprecated_int96_timestamps=True, store_schema=False),
    "parquet with a fixed offset": parquet(retyped(ts=pa.timestamp("ms", "+05:30"))),
    "decimals": parquet(DECIMALS.to_arrow()),
    "dictionary and narrow columns": parquet(
        retyped(
            user=pa.dictionary(pa.int32(), pa.large_string()),
            shop=pa.binary(),
            items=pa.uint16(),
            amount=pa.float32(),
            ts=pa.timestamp("ns", "Asia/Shanghai"),
        )
    ),
    "partitioned parquet": partitioned(".parquet", pl.DataFrame.write_parquet),
    "partitioned csv": partitioned(".csv", pl.DataFrame.write_csv),
    "partitioned json lines": partitioned(".jsonl", pl.DataFrame.write_ndjson),
    "a glob": globbed,
}

IN_MEMORY = {
    "polars": FRAME,
    "lazy polars": FRAME.lazy(),
    "polars in another case": FRAME.rename(lambda name: f" {name.upper()}"),
    "pandas": FRAME.to_pandas(),
    "pandas with a time index": FRAME.to_pandas().set_index("ts"),
    "arrow": FRAME.to_arrow(),
    "arrow with a fixed offset": retyped(ts=pa.timestamp("ms", "+05:30")),
    "dicts": FRAME.to_dicts(),
    "dicts from pandas": FRAME.to_pandas().to_dict("records"),
}

AMBIGUOUS = {
    # The file; where it is refused and what the message offers; and the options that settle it.
    "day and month": (
        text(with_times("04/03/2025 10:00:00", "04/03/2025 11:30:15.250", "13/03/2025 09:05:00")),
        ["line 2, column 'ts'", "'04/03/2025 10:00:00'", "format="],
        {"format": "%d/%m/%Y %H:%M:%S.%f"},
    ),
    "a decimal comma": (
        text(separated(";").replace("12.5", "12,5").replace("1234.75", "1234,75")),
        ["line 2, column 'amount'", "'12,5'", "decimal=','"],
        {"decimal": ","},
    ),
    "thousands": (
        text(CSV.replace("1234.75", '"1,234.75"').replace("1200", '"1,200"')),
        ["line 3, column 'amount'", "thousands="],
        {"thousands": ","},
    ),
    "cp1252": (text(CSV, encoding="cp1252"), ["line 2", "encoding="], {"encoding": "cp1252"}),
    "utf-16": (text(CSV, encoding="utf-16"), ["line 1", "encoding="], {"encoding": "utf-16"}),
    "utf-16 json": (text(JSON_LINES, "t.jsonl", "utf-16"), ["line 1", "encoding="], {"encoding": "utf-16"}),
    "a number for a time": (
        text(with_times("1741082400", "1741087815.25", "1741856700.0")),
        ["line 2, column 'ts'", "unit="],
        {"unit": "s"},
    ),
    "another delimiter": (text(separated("~")), ["line 1", "delimiter="], {"delimiter": "~"}),
}
