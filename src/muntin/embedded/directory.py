"""A store's place in the user's directory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from muntin.errors import InputError, StateError
from muntin.state.storage import RocksStorage, Storage

FOLDER = "embedded"
"""RocksDB gets a folder of its own inside the user's, since it deletes files that are named like its own."""

UNFINISHED = "embedded.unfinished"
"""An empty file that is there from before a replay makes the store until that has its events."""


def exists(path: str | os.PathLike[str]) -> bool:
    return Path(path, FOLDER).expanduser().is_dir()


def is_unfinished(path: str | os.PathLike[str]) -> bool:
    return Path(path, UNFINISHED).expanduser().exists()


def storage_in(path: str | os.PathLike[str]) -> Storage:
    return RocksStorage(Path(path, FOLDER).expanduser())


@contextmanager
def storage_to_fill(path: str | os.PathLike[str]) -> Iterator[Storage]:
    """For a replay. A store that it makes is unfinished until the block ends, and is removed if the input is bad."""
    root = Path(path).expanduser()
    new_root, new_store = not root.exists(), not exists(root)
    if new_store:
        try:
            root.mkdir(parents=True, exist_ok=True)
            (root / UNFINISHED).touch()
        except OSError as error:
            raise StateError(f"cannot start a store in {path}: {error.strerror}") from None
    try:
        with closing(storage_in(root)) as storage:
            yield storage
            (root / UNFINISHED).unlink(missing_ok=True)
    except InputError:
        if new_store:
            shutil.rmtree(root / FOLDER)
            (root / UNFINISHED).unlink()
        if new_root and not any(root.iterdir()):
            root.rmdir()
        raise
