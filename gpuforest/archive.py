"""The saved-model file: a NumPy .npz of plain arrays, tied together by one JSON document.

The document has "format", "estimator", "parameters", "attributes" and "fitted". In it, lists and
scalars stand for themselves, and anything else is one of::

    {"array": entry}   {"objects": [...]}   {"dict": [[key, value], ...]}
    {"type": name, "parts": {...}}

A type is one of `_TYPES`, and its parts are its fields. Renaming either changes the format: raise
FORMAT then, and migrate older documents in `read_archive`. Nothing in a file is ever run.
"""

import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gpuforest.backends.layout import LocalData, Sampling, Seeds, Trees
from gpuforest.data.ranks import Ranker
from gpuforest.data.table import Schema
from gpuforest.fitted import Fitted, parts_of
from gpuforest.forest.model import Forest
from gpuforest.local.features import Features
from gpuforest.local.model import EffectModel, LocalModel
from gpuforest.local.ridge import Penalty

FORMAT = 1

_TYPES = {
    kind.__name__: kind
    for kind in (
        *(Fitted, Ranker, Schema, Forest, Trees, Seeds, Sampling),
        *(LocalModel, EffectModel, Features, LocalData, Penalty),
    )
}


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if (parts := parts_of(value)) is not None:
        encoded = {name: _encode(part, arrays) for name, part in parts.items()}
        return {"type": type(value).__name__, "parts": encoded}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": _encode(list(value), arrays)}
        entry = next((name for name, known in arrays.items() if known is value), f"a{len(arrays)}")
        arrays[entry] = value
        return {"array": entry}
    if isinstance(value, dict):
        return {"dict": _encode(list(value.items()), arrays)}
    if isinstance(value, np.generic):
        return value.item()
    if np.iterable(value) and not isinstance(value, str):
        return [_encode(item, arrays) for item in value]
    return value


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case {"type": name, "parts": parts}:
            return _TYPES[name](**{key: _decode(part, arrays) for key, part in parts.items()})
        case {"array": entry}:
            return arrays[entry]
        case {"objects": items}:
            return np.array(items, dtype=object)
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case list():
            return [_decode(item, arrays) for item in value]
    return value


def write_archive(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Replace `path` in one step, or not at all."""
    arrays: dict[str, Any] = {}
    document = {"format": FORMAT} | {key: _encode(value, arrays) for key, value in contents.items()}
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    path = Path(path).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(file: Any) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        if archive.testzip() is not None:
            raise ValueError("a checksum is wrong")
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        document = json.loads(archive["document"].tobytes())
        if (version := document.pop("format")) != FORMAT:
            raise ValueError(
                f"it has format {version}, and this release reads format {FORMAT}. "
                "A newer file needs a newer gpuforest"
            )
        arrays = dict(archive)
    return {key: _decode(value, arrays) for key, value in document.items()}
