"""Stage bucketed events in an engine, to be installed in one step."""

from muntin.progress import Task
from muntin.replay.buckets import Buckets
from muntin.replay.shelf import Shelf
from muntin.state.engine.loads import Load


def stage(load: Load, buckets: Buckets, shelf: Shelf, size: int) -> None:
    """Add parts of about `size` bytes, but those that an earlier run of the same job has added."""
    done = load.parts
    with Task("Building state", "rows", buckets.rows) as task:
        for number, piece in enumerate(buckets.pieces(size)):
            parts = [piece] if piece.size <= size else [each.piece for each in buckets.slices(piece, size)]
            for index, part in enumerate(parts):
                [items] = part.items.values()
                if (name := f"{number}.{index}") not in done:
                    load.add(piece.spec.id, shelf.join(items), name)
                task.advance(sum(item.rows for item in items))
