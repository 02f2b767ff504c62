"""The model file: a .npz archive of plain arrays, one of which is a JSON header. See docs/model-file.md."""

import json
import os
import zipfile
import zlib
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

import gpuclust
from gpuclust.atomic import atomic_write
from gpuclust.backend.arrays import named_dtype
from gpuclust.catalogue import ESTIMATORS
from gpuclust.persistence.migrations import FORMAT_VERSION, migrate
from gpuclust.persistence.state import Record, from_record, to_record

FORMAT = "gpuclust-model"
# The parts of an estimator in the header. State is first, so its arrays keep their names if a nested estimator's clash.
SECTIONS = ("state", "parameters", "input_schema")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": gpuclust.__version__,
        "model": _encode(model, "", arrays),
    }
    with atomic_write(path) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load(path: str | os.PathLike[str], device: str = "auto") -> Any:
    """Read a model that `save` wrote, on any machine. It will predict on `device`. No code in the file is run."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                version = header["format_version"]
                if 1 <= version <= FORMAT_VERSION:
                    return _decode_estimator(header["model"], arrays, version, device)
                newer = version > FORMAT_VERSION
        except DAMAGE as error:
            raise ValueError(f"{path} is damaged or is not a gpuclust model ({error}).") from error
    raise ValueError(f"{path} has model format {version}, which {'needs a newer gpuclust' if newer else 'is unknown'}.")


DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError)
DAMAGE += (LookupError, TypeError, ValueError, AttributeError)  # type: ignore[assignment]


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for `value`. Every JSON object is tagged with its kind; numeric arrays go to `arrays` under `name`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        is_bfloat = value.dtype.name == "bfloat16"
        key = name if name not in arrays and name != "header" else f"{name}.{len(arrays)}"
        arrays[key] = value.view(np.uint16) if is_bfloat else value
        return {
            "kind": "bfloat16" if is_bfloat else "array" if isinstance(value, np.ndarray) else "scalar",
            "key": key,
        }
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        return {
            "kind": "objects",
            "shape": value.shape,
            "items": _encode(value.ravel().tolist(), name, arrays),
        }
    if isinstance(value, list | range):
        return [_encode(item, name, arrays) for item in value]
    if isinstance(value, tuple):
        return {"kind": "tuple", "items": _encode(list(value), name, arrays)}
    if isinstance(value, dict):
        return {"kind": "dict", "items": _encode([list(item) for item in value.items()], name, arrays)}
    if scipy.sparse.issparse(value):
        rows = value.tocsr()
        return {
            "kind": "csr",
            "shape": rows.shape,
            "items": _encode([rows.data, rows.indices, rows.indptr], name, arrays),
        }
    if isinstance(value, np.random.RandomState):
        return {"kind": "random_state", "items": _encode(value.get_state(legacy=False), name, arrays)}
    for estimator in type(value).__mro__:
        if ESTIMATORS.get(estimator.__name__) == estimator.__module__:
            return _encode_record(to_record(value, estimator.__name__), arrays)
    if hasattr(value, "__array__"):
        return _encode(np.asarray(value), name, arrays)
    raise ValueError(
        f"Cannot save {name}={value!r}: a model file holds no code. Set it to a plain value, or use pickle."
    )


def _encode_record(record: Record, arrays: dict[str, Any]) -> dict[str, Any]:
    encoded: dict[str, Any] = {"kind": "estimator", "class": record.class_name}
    for section in SECTIONS:
        encoded[section] = {name: _encode(item, name, arrays) for name, item in getattr(record, section).items()}
    return encoded


def _decode(value: Any, arrays: Any, version: int, device: str) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays, version, device) for item in value]
    if not isinstance(value, dict):
        return value
    items = _decode(value.get("items"), arrays, version, device)
    match value["kind"]:
        case "array":
            return arrays[value["key"]]
        case "scalar":
            return arrays[value["key"]][()]
        case "bfloat16":
            return arrays[value["key"]].view(named_dtype("bfloat16"))
        case "objects":
            return np.fromiter(items, object, len(items)).reshape(value["shape"])
        case "tuple":
            return tuple(items)
        case "dict":
            return dict(items)
        case "csr":
            matrix = scipy.sparse.csr_matrix(tuple(items), shape=value["shape"])
            matrix.check_format()
            return matrix
        case "random_state":
            random = np.random.RandomState()
            random.set_state(items)
            return random
    return _decode_estimator(value, arrays, version, device)


def _decode_estimator(value: Any, arrays: Any, version: int, device: str) -> Any:
    kind = getattr(import_module(ESTIMATORS[value["class"]]), value["class"])
    sections = {
        section: {name: _decode(item, arrays, version, device) for name, item in value.get(section, {}).items()}
        for section in SECTIONS
    }
    model = from_record(kind, migrate(Record(value["class"], **sections), version))
    if "device" in vars(model):
        model.device = device
    return model
