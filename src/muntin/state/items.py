"""Items: what an entity's history is made of. Each starts with its time, shifted over a two-bit kind.

ROW   head, the family's fixed number of words       one event
PANE  head, size, accumulator                        events that no window edge can come between
NODE  head, size, last time, page, accumulator       stands for the items in that page
LINK  head, size, last time, page                    points to them, where an accumulator would save nothing

Nodes and links exist only inside runs. Families see rows and panes.
"""

from muntin.state.words.jit import Ints
from muntin.state.words.ragged import Ragged, beside, of_columns

ROW, PANE, NODE, LINK = range(4)
PANE_HEADER = 2
NODE_HEADER = 4

FAR = 1 << 60
"""Further from the epoch than any time."""


def rows(times: Ints, *columns: Ints) -> Ragged:
    return of_columns(times << 2, *columns)


def panes(times: Ints, accumulators: Ragged) -> Ragged:
    return beside(of_columns(times << 2 | PANE, accumulators.sizes + PANE_HEADER), accumulators)


def times_of(items: Ragged) -> Ints:
    return items.words[items.starts] >> 2
