"""Kernels that copy items out of runs' pages: the windows of some keys, or everything in a range of hashes.

They follow addresses, so a page must have passed its checksum, and must stay in memory while they run. A page that is
not in memory is listed as missing; the caller loads it and walks again.
"""

from typing import NamedTuple

import numpy as np

from muntin.state.items import LINK, NODE, NODE_HEADER, PANE, PANE_HEADER, ROW
from muntin.state.runs.pages import ENTRY_HEADER
from muntin.state.words.jit import Ints, brief_kernel, empty, kernel, peek, step, variable, zeros
from muntin.state.words.ragged import Ragged

SUMMARIES, BASE = 0, -1
"""A walk's `detail`: nodes stand in for what they cover, or every row and pane is copied. A positive detail gives bare
times instead: those of all items, less any that lie between two given times closer together than that."""

PAGES, FIRSTS, DIRECTORY, DIRECTORY_SIZE, OLDEST, NEWEST = range(6)
"""A run, for a kernel: the addresses of its page table and its directory's hashes and pages, then three numbers."""

_WORDS, _ITEMS, _KEY_WORDS, _HITS, _MISSING, _FULL, _STACK = range(7)
_DEEPEST = 32
_MOST_MISSING = 512


class Output(NamedTuple):
    """Room for a walk. A hit is an entry that gave items: its window or hash, and where its items and key end."""

    words: Ints
    offsets: Ints
    key_words: Ints
    hits: Ints
    missing: Ints
    counts: Ints

    @classmethod
    def with_room(cls, words: int) -> "Output":
        counts = zeros(_STACK + 2 * _DEEPEST)
        return cls(empty(words), empty(words + 1), empty(words), empty(3 * words), empty(2 * _MOST_MISSING), counts)

    @property
    def full(self) -> bool:
        return bool(self.counts[_FULL])

    def missing_pages(self) -> Ints:
        """Rows of (run, page)."""
        return self.missing[: 2 * self.counts[_MISSING]].reshape(-1, 2)

    def items(self) -> Ragged:
        return Ragged(self.words[: self.counts[_WORDS]], self.offsets[: self.counts[_ITEMS] + 1])

    def found(self) -> tuple[Ints, Ints, Ragged]:
        """Each hit's window or hash, the hits' bounds among the items, and their keys, less the part looked for."""
        hits = self.hits[: 3 * self.counts[_HITS]].reshape(-1, 3)
        return hits[:, 0].copy(), np.append(0, hits[:, 1]), Ragged(self.key_words, np.append(0, hits[:, 2]))


@step
def _open(runs: Ints, run: int, page: int, out: Output) -> tuple[int, int]:
    """A page's first address and its end. They are equal if it is missing."""
    address = peek(runs[run, PAGES] + 16 * page)
    if address:
        return address, address + 8 * peek(runs[run, PAGES] + 16 * page + 8)
    count = out.counts[_MISSING]
    if count < _MOST_MISSING and not (
        count and out.missing[2 * count - 2] == run and out.missing[2 * count - 1] == page
    ):
        out.missing[2 * count], out.missing[2 * count + 1] = run, page
        out.counts[_MISSING] += 1
    return 0, 0


@step
def _emit(out: Output, head: int, header: int, address: int, size: int) -> None:
    """Append an item: its head, its size if `header` is 2, and `size` words from `address`."""
    at = out.counts[_WORDS]
    if at + header + size > len(out.words):
        out.counts[_FULL] = 1
        return
    out.words[at + header - 1] = header + size
    out.words[at] = head
    for i in range(size):
        out.words[np.uint64(at + header + i)] = peek(address + 8 * i)
    out.counts[_WORDS] = out.offsets[out.counts[_ITEMS] + 1] = at + header + size
    out.counts[_ITEMS] += 1


@kernel
def _entry(
    runs: Ints, run: int, entry: int, skip: int, tag: int, terms: tuple[int, int, int, int], out: Output
) -> None:
    """Copy one directory entry's items in `[lo, hi)`, and note a hit if there are any."""
    lo, hi, row_size, detail = terms
    counts, key, key_size = out.counts, entry + 8 * ENTRY_HEADER, peek(entry + 8) >> 32
    at, end = key + 8 * key_size, entry + 8 * (peek(entry + 8) & 0xFFFFFFFF)
    top, before = _STACK, counts[_ITEMS]
    while not counts[_FULL]:
        # Once a page is missing, only the others that are missing matter; and items never share a page with nodes.
        if at == end or peek(at) >> 2 >= hi or (counts[_MISSING] and peek(at) & 3 < NODE):
            if top == _STACK:
                break
            top -= 2
            at, end = counts[top], counts[top + 1]
            continue
        start, head = at, peek(at)
        kind, first = head & 3, head >> 2
        size = row_size if kind == ROW else peek(start + 8)
        last = first if kind < NODE else peek(start + 16)
        at += 8 * size
        if last < lo:
            continue
        inside = lo <= first and last < hi
        if kind < NODE:
            _emit(out, head, 1, start + 8, 0 if detail > 0 else size - 1)
        elif inside and detail == SUMMARIES and kind != LINK:
            _emit(out, first << 2 | PANE, PANE_HEADER, start + 8 * NODE_HEADER, size - NODE_HEADER)
        elif inside and last - first < detail:
            _emit(out, head, 1, 0, 0)
            _emit(out, last << 2, 1, 0, 0)
        else:
            counts[top], counts[top + 1] = at, end
            top += 2
            at, end = _open(runs, run, peek(start + 24), out)
    if counts[_KEY_WORDS] + key_size > len(out.key_words):
        counts[_FULL] = 1
    elif counts[_ITEMS] > before:
        for i in range(skip, key_size):
            out.key_words[counts[_KEY_WORDS]] = peek(key + 8 * i)
            counts[_KEY_WORDS] += 1
        hit = 3 * counts[_HITS]
        out.hits[hit], out.hits[hit + 1], out.hits[hit + 2] = tag, counts[_ITEMS], counts[_KEY_WORDS]
        counts[_HITS] += 1


@step
def _directory_pages(runs: Ints, run: int, first_hash: int, last_hash: int, lo: int, hi: int) -> tuple[int, int]:
    """The range of a run's directory that may hold some hashes at some times."""
    firsts, left, right = runs[run, FIRSTS], 0, runs[run, DIRECTORY_SIZE]
    if runs[run, NEWEST] < lo or runs[run, OLDEST] >= hi:
        return 0, 0
    while left < right:
        middle = (left + right) >> 1
        if peek(firsts + 8 * middle) < first_hash:
            left = middle + 1
        else:
            right = middle
    while right < runs[run, DIRECTORY_SIZE] and peek(firsts + 8 * right) <= last_hash:
        right += 1
    return left if left == 0 or (left < right and peek(firsts + 8 * left) == first_hash) else left - 1, right


@step
def _after(entry: int) -> int:
    return entry + 8 * (peek(entry + 8) & 0xFFFFFFFF)


@step
def _starts_with(entry: int, words: Ints, start: int, size: int) -> bool:
    same = 0
    while same < min(size, peek(entry + 8) >> 32) and peek(entry + 8 * (ENTRY_HEADER + same)) == words[start + same]:
        same += 1
    return same == size


@brief_kernel  # holding the GIL keeps other threads from evicting pages
def gather(
    runs: Ints, key_words: Ints, key_offsets: Ints, hashes: Ints, windows: Ints, row_size: int, detail: int, *room: Ints
) -> int:
    """Walk windows, given as rows of (key, lo, hi, _), and fill in where each one's items end.

    Takes every entry whose key starts with the one asked for. Returns the number of windows walked, which is short of
    all if the room ran out or many pages are missing. Keys in hash order share their way through a directory page.
    """
    out, resume = Output(room[0], room[1], room[2], room[3], room[4], room[5]), room[6]
    counts = out.counts
    out.offsets[0] = 0
    for window in range(len(windows)):
        key, terms = windows[window, 0], (windows[window, 1], windows[window, 2], row_size, detail)
        hashed, start, size = hashes[key], key_offsets[key], key_offsets[key + 1] - key_offsets[key]
        before = counts[_WORDS], counts[_ITEMS], counts[_HITS]
        for run in range(len(runs)):
            first, after = _directory_pages(runs, run, hashed, hashed, terms[0], terms[1])
            for index in range(first, after):
                entry, end = _open(runs, run, peek(runs[run, DIRECTORY] + 8 * index), out)
                if entry <= resume[run] < end and peek(resume[run]) < hashed:
                    entry = resume[run]
                while entry < end and peek(entry) <= hashed:
                    if peek(entry) < hashed:
                        resume[run] = entry
                    elif _starts_with(entry, key_words, start, size):
                        _entry(runs, run, entry, size, window, terms, out)
                    entry = _after(entry)
        if counts[_FULL]:
            counts[_WORDS], counts[_ITEMS], counts[_HITS] = before
            return window
        windows[window, 3] = counts[_ITEMS]
        if counts[_MISSING] == _MOST_MISSING:
            return window + 1
    return len(windows)


@kernel
def scan(
    runs: Ints, first_hash: int, last_hash: int, lo: int, hi: int, row_size: int, detail: int, *room: Ints
) -> None:
    """Walk every entry from one hash to another, both included, within `[lo, hi)`, run by run."""
    out = Output(room[0], room[1], room[2], room[3], room[4], room[5])
    out.offsets[0] = 0
    terms = (lo, hi, row_size, detail)
    for run in range(len(runs)):
        first, after = _directory_pages(runs, run, first_hash, last_hash, lo, hi)
        for index in range(first, after):
            entry, end = _open(runs, run, peek(runs[run, DIRECTORY] + 8 * index), out)
            while entry < end and peek(entry) <= last_hash:
                if peek(entry) >= first_hash:
                    _entry(runs, run, entry, variable(0), peek(entry), terms, out)
                entry = _after(entry)
