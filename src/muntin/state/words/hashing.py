"""Hashes of encoded values, and telling equal values apart from different ones."""

import numpy as np

from muntin.state.words.encoding import MORE, text_byte, text_size
from muntin.state.words.jit import (
    Ints,
    Mask,
    brief_kernel,
    empty,
    kernel,
    let_go,
    plus,
    prefetch,
    shift_right,
    step,
    take_back,
    times,
    variable,
    zeros,
)
from muntin.state.words.ragged import Ragged, compare

SEED = 0x6D756E74

_C1, _C2 = 0x87C37B91114253D5 - (1 << 64), 0x4CF5AD432745937F
_M1, _M2 = 0xFF51AFD7ED558CCD - (1 << 64), 0xC4CEB9FE1A85EC53 - (1 << 64)


def hashes(rows: Ragged) -> Ints:
    """`mmh3.hash64(row, SEED)[0]` for each row. The library takes one value a call, which costs more than ingest."""
    out = empty(len(rows))
    _murmur(rows.words, rows.offsets, out)
    return out


def kafka_partitions(keys: Ragged, is_text: Mask, count: int) -> Ints:
    """By Kafka's murmur2 of each key's text."""
    out, text = empty(len(keys)), empty(24 * _longest(keys.offsets))
    _kafka_partitions(keys.words, keys.offsets, is_text, count, text, out)
    return out


def intern(rows: Ragged, hashed: Ints) -> tuple[Ints, Ints]:
    """A number for each row, shared by equal rows and counted from 0, and the first row that has each number."""
    ids, firsts = empty(len(rows)), empty(len(rows))
    count = _intern(rows.words, rows.offsets, hashed, _slots(len(rows)), ids, firsts)
    return ids, firsts[:count]


class Directory:
    """Distinct rows, ready to be looked up."""

    def __init__(self, rows: Ragged, hashed: Ints) -> None:
        self._rows, self._slots = rows, _slots(2 * len(rows))
        _intern(rows.words, rows.offsets, hashed, self._slots, empty(len(rows)), empty(len(rows)))

    def find(self, rows: Ragged, hashed: Ints) -> Ints:
        """For each row, the number of the equal one, or -1."""
        found = empty(len(rows))
        _locate(rows.words, rows.offsets, hashed, self._rows.words, self._rows.offsets, self._slots, found)
        return found


def _slots(rows: int) -> Ints:
    """An open hash table. A slot holds the top half of a hash over a row number plus one."""
    return zeros(1 << (rows + rows // 4).bit_length())


@step
def scramble(word: int) -> int:
    word = times(word ^ shift_right(word, 33), _M1)
    word = times(word ^ shift_right(word, 33), _M2)
    return word ^ shift_right(word, 33)


@step
def _rotate(word: int, bits: int) -> int:
    return (word << bits) | shift_right(word, 64 - bits)


@step
def _murmur_row(words: Ints, start: int, size: int) -> int:
    h1 = h2 = SEED
    for at in range(0, size, 2):
        h1 ^= times(_rotate(times(words[np.uint64(start + at)], _C1), 31), _C2)
        if at + 1 < size:
            h1 = plus(times(plus(_rotate(h1, 27), h2), 5), 0x52DCE729)
            h2 ^= times(_rotate(times(words[np.uint64(start + at + 1)], _C2), 33), _C1)
            h2 = plus(times(plus(_rotate(h2, 31), h1), 5), 0x38495AB5)
    h2 ^= 8 * size
    h1 = plus(h1 ^ 8 * size, h2)
    return plus(scramble(h1), scramble(plus(h2, h1)))


@brief_kernel
def _murmur(words: Ints, offsets: Ints, out: Ints) -> None:
    gil = let_go(len(words))
    uneven, first = 0, offsets[0]
    for row in range(len(out)):
        uneven |= (offsets[row + 1] - offsets[row]) ^ 1
    if uneven:
        for row in range(len(out)):
            out[row] = _murmur_row(words, offsets[row], offsets[row + 1] - offsets[row])
    else:  # rows of one word, which the processor can hash several at a time
        for row in range(len(out)):
            out[row] = _murmur_row(words, first + row, variable(1))
    take_back(gil)


@step
def _spell(words: Ints, at: int, is_text: Mask, text: Ints) -> int:
    """Write a key's text, a byte to a word. Returns its length."""
    size = 0
    for part in range(len(is_text)):
        if part:
            text[size] = 0
            size += 1
        used = MORE
        while is_text[part] and used == MORE:
            used = text_size(words[at])
            for i in range(min(used, 7)):
                text[size] = text_byte(words[at], i)
                size += 1
            at += 1
        if not is_text[part]:
            text[size] = ord("-")
            rest = np.uint64(times(words[at], -1 if words[at] < 0 else 1))
            digits = 1
            while digits < 19 and rest >= np.uint64(10**digits):
                digits += 1
            size += digits + (words[at] < 0)
            for i in range(digits):
                text[size - 1 - i] = ord("0") + np.int64(rest % np.uint64(10))
                rest //= np.uint64(10)
            at += 1
    return size


@brief_kernel
def _longest(offsets: Ints) -> int:
    longest = 0
    for row in range(len(offsets) - 1):
        longest = max(longest, offsets[row + 1] - offsets[row])
    return longest


@brief_kernel
def _kafka_partitions(words: Ints, offsets: Ints, is_text: Mask, count: int, text: Ints, out: Ints) -> None:
    gil = let_go(len(words))
    factor, low = 0x5BD1E995, 0xFFFFFFFF
    for row in range(len(out)):
        size = _spell(words, offsets[row], is_text, text)
        hashed = 0x9747B28C ^ size
        for at in range(0, size - 3, 4):
            block = (text[at] | text[at + 1] << 8 | text[at + 2] << 16 | text[at + 3] << 24) * factor & low
            hashed = (hashed * factor ^ (block ^ block >> 24) * factor) & low
        for i in range(size & 3):
            hashed ^= text[(size & ~3) + i] << 8 * i
        if size & 3:
            hashed = hashed * factor & low
        hashed = (hashed ^ hashed >> 13) * factor & low
        out[row] = np.uint32((hashed ^ hashed >> 15) & 0x7FFFFFFF) % np.uint32(count)
    take_back(gil)


@step
def _probe(slots: Ints, hashed: int, words: Ints, start: int, size: int, known: Ints, offsets: Ints) -> int:
    """The slot that holds this row, or the empty one where it belongs."""
    slot = hashed & (len(slots) - 1)
    while slots[slot]:
        if (slots[slot] ^ hashed) >> 32 == 0:
            row = (slots[slot] & 0xFFFFFFFF) - 1
            if compare(words, start, size, known, offsets[row], offsets[row + 1] - offsets[row]) == 0:
                break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@step
def _look_ahead(slots: Ints, hashed: Ints, row: int, known: Ints, offsets: Ints) -> None:
    """A probe is three reads in a chain, each likely to miss the cache: start them for rows to come."""
    if row + 24 < len(hashed):
        mask = len(slots) - 1
        prefetch(slots, hashed[row + 24] & mask)
        prefetch(offsets, (slots[hashed[row + 16] & mask] & 0xFFFFFFFF) - 1)
        prefetch(known, offsets[max((slots[hashed[row + 8] & mask] & 0xFFFFFFFF) - 1, 0)])


@brief_kernel
def _intern(words: Ints, offsets: Ints, hashed: Ints, slots: Ints, ids: Ints, firsts: Ints) -> int:
    gil = let_go(len(ids))
    count = 0
    for row in range(len(ids)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        before = offsets[row - 1] if row and hashed[row] == hashed[row - 1] else -1
        if before >= 0 and not compare(words, start, size, words, before, start - before):
            ids[row] = ids[row - 1]
            continue
        _look_ahead(slots, hashed, row, words, offsets)
        slot = _probe(slots, hashed[row], words, start, size, words, offsets)
        if slots[slot]:
            ids[row] = ids[(slots[slot] & 0xFFFFFFFF) - 1]
        else:
            slots[slot] = (hashed[row] >> 32 << 32) | (row + 1)
            ids[row], firsts[count] = count, row
            count += 1
    take_back(gil)
    return count


@kernel
def _locate(words: Ints, offsets: Ints, hashed: Ints, known: Ints, bounds: Ints, slots: Ints, found: Ints) -> None:
    for row in range(len(found)):
        _look_ahead(slots, hashed, row, known, bounds)
        slot = _probe(slots, hashed[row], words, offsets[row], offsets[row + 1] - offsets[row], known, bounds)
        found[row] = np.int64(slots[slot] & 0xFFFFFFFF) - 1
