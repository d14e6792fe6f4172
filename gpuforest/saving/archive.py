"""The container: a NumPy .npz of plain arrays, one of which is a JSON document.

Nothing in a file is ever run.
"""

import json
import os
import shutil
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np


class Archive(NamedTuple):
    fields: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Replace `path` in one step, or not at all. Its permissions stay."""
    # An array with several names is stored once.
    first_names: dict[int, str] = {}
    stored: dict[str, Any] = {}
    aliases = {}
    for name, array in archive.arrays.items():
        if first_names.setdefault(id(array), name) == name:
            stored[name] = array
        else:
            aliases[name] = first_names[id(array)]
    document = np.frombuffer(json.dumps(archive.fields | {"aliases": aliases}).encode(), np.uint8)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():  # before there is anything to read
                shutil.copymode(target, draft)
            np.savez(file, allow_pickle=False, document=document, **stored)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def read_archive(file: IO[bytes]) -> Archive:
    with zipfile.ZipFile(file) as members:
        if members.testzip() is not None:
            raise ValueError("a checksum is wrong")
    file.seek(0)
    with np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    fields = json.loads(arrays.pop("document").tobytes())
    aliases = fields.pop("aliases", {})
    return Archive(fields, arrays | {name: arrays[first] for name, first in aliases.items()})
