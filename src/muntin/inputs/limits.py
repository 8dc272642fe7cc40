"""The largest inputs that are read. `docs/limits.md` lists them beside the limits of the other parts."""

EVENT_BYTES = 8 * 2**20
"""One message, or one line of a file."""

TEXT_BYTES = 64 * 2**10
"""One text value of a column that is read, and so one part of a key."""

LIST_ITEMS = 10_000
"""One list value of a column that is read."""

DURATION_DAYS = 36_600
"""Any duration: 100 years."""

EVENT_TOO_LARGE = f"the record is over the limit of {EVENT_BYTES // 2**20} MiB"
