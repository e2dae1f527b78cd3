"""What the metadata of a group or an array says.

The plainest forms, which nearly all stores have, are read and written here: importing zarr-python takes as
long as filtering a gigabyte. Whatever else is found, valid or not, is left to `library.py`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gpufilt.core.regions import Shape
from gpufilt.formats.zarr.codecs import INDEX_TYPE, CodecChain, format_2_codecs

Json = Mapping[str, Any]

_TYPES = "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float32", "float64"
_FORMAT_2_TYPES = {order + np.dtype(name).str[1:] for name in _TYPES for order in "<>"} | {"|u1", "|i1"}
_NODE_FIELDS = {"zarr_format", "node_type", "attributes"}
_ARRAY_FIELDS = {"shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"}
_KEY_ENCODINGS = {
    "default": (("c",), "/"),
    "v2": ((), "."),
}  # what a key starts with, and the usual separator


@dataclass(frozen=True)
class Group:
    attributes: Json


@dataclass(frozen=True)
class Array:
    shape: Shape
    dtype: np.dtype
    chunks: Shape
    shards: Shape | None
    codecs: Sequence[Json]  # of a file, as format 3 lists them
    fill_value: Any
    chunk_key: Callable[[Shape], str]  # of the file with that index
    order: str = "C"
    has_dotted_keys: bool = False  # which format 2 has unless it says otherwise
    attributes: Json = field(default_factory=dict)
    dimension_names: Sequence[str | None] | None = None
    opened: Any = None  # by zarr-python, unless it is plain


class NotPlainError(Exception):
    """The metadata may be anything."""


def plain_node(described: Any) -> Array | Group | None:
    """From the content of zarr.json, .zarray or .zgroup."""
    try:
        if described["zarr_format"] == 2:
            return Group({}) if len(described) == 1 else _format_2_array(described)
        _require(described["zarr_format"] == 3 and isinstance(described.get("attributes", {}), dict))
        if described["node_type"] == "array":
            return _format_3_array(described)
        _require(
            described["node_type"] == "group" and set(described) <= {*_NODE_FIELDS, "consolidated_metadata"}
        )
        return Group(described.get("attributes", {}))
    except (NotPlainError, LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return None


def _format_2_array(described: Json) -> Array:
    shape, separator = _sides(described["shape"]), described.get("dimension_separator", ".")
    _require(
        described["dtype"] in _FORMAT_2_TYPES
        and described["order"] in ("C", "F")
        and not described["filters"]
    )
    dtype, codecs = np.dtype(described["dtype"]), format_2_codecs(described)
    _require(CodecChain(codecs, dtype).is_common)
    return Array(
        shape,
        dtype,
        _sides(described["chunks"], len(shape)),
        None,
        codecs,
        _fill_value(0 if described["fill_value"] is None else described["fill_value"], dtype),
        _chunk_keys((), separator),
        described["order"],
        has_dotted_keys=separator == ".",
    )


def _format_3_array(described: Json) -> Array:
    _require(set(described) <= {*_NODE_FIELDS, *_ARRAY_FIELDS, "dimension_names", "storage_transformers"})
    _require(described["data_type"] in _TYPES and not described.get("storage_transformers"))
    shape, dtype, grid = _sides(described["shape"]), np.dtype(described["data_type"]), described["chunk_grid"]
    _require(grid["name"] == "regular")
    chunks, shards = _sides(grid["configuration"]["chunk_shape"], len(shape)), None
    codecs = of_chunk = described["codecs"]
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        sharding = codecs[0]["configuration"]
        shards, chunks, of_chunk = chunks, _sides(sharding["chunk_shape"], len(shape)), sharding["codecs"]
        _require(all(shard % side == 0 for shard, side in zip(shards, chunks, strict=True)))
        _require(sharding.get("index_location", "end") in ("start", "end"))
        _require_common(sharding["index_codecs"], INDEX_TYPE)
        _require(all(codec["name"] == "crc32c" for codec in sharding["index_codecs"][1:]))
    _require_common(of_chunk, dtype)

    keys, names = described["chunk_key_encoding"], described.get("dimension_names")
    start, usual_separator = _KEY_ENCODINGS[keys["name"]]
    _require(names is None or (len(names) == len(shape) and all(isinstance(n, str | None) for n in names)))
    return Array(
        shape,
        dtype,
        chunks,
        shards,
        codecs,
        _fill_value(described["fill_value"], dtype),
        _chunk_keys(start, keys.get("configuration", {}).get("separator", usual_separator)),
        attributes=described.get("attributes", {}),
        dimension_names=names,
    )


def _require(holds: object) -> None:
    if not holds:
        raise NotPlainError


def _require_common(codecs: Sequence[Json], dtype: np.dtype) -> None:
    _require(CodecChain(codecs, dtype).is_common)
    _require(dtype.itemsize == 1 or codecs[0]["configuration"]["endian"] in ("little", "big"))


def _sides(sides: Any, count: int | None = None) -> Shape:
    _require(sides and count in (None, len(sides)) and all(type(side) is int and side > 0 for side in sides))
    return tuple(sides)


def _fill_value(value: Any, dtype: np.dtype) -> Any:
    if dtype.kind != "f":
        _require(type(value) is int)
    else:
        _require(value == "NaN" or (type(value) in (int, float) and abs(value) <= float(np.finfo(dtype).max)))
    return dtype.type(math.nan if value == "NaN" else value)


def _chunk_keys(start: tuple[str, ...], separator: str) -> Callable[[Shape], str]:
    _require(separator in (".", "/"))
    return partial(_chunk_key, start, separator)


def _chunk_key(start: tuple[str, ...], separator: str, index: Shape) -> str:
    return separator.join([*start, *map(str, index)])


def describe_format_2(shape: Shape, chunks: Shape, dtype: np.dtype, compressor: Json | None) -> Json:
    return {
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype.newbyteorder("<").str,
        "fill_value": dtype.type(0).item(),
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
        "compressor": compressor,
        "zarr_format": 2,
    }


def describe_format_3(
    shape: Shape,
    chunks: Shape,
    shards: Shape | None,
    dtype: np.dtype,
    compressor: Json | None,
    names: Sequence[str],
) -> Json:
    as_bytes = {"name": "bytes", "configuration": {"endian": "little"}}
    codecs: list[Json] = [as_bytes if dtype.itemsize > 1 else {"name": "bytes"}]
    if compressor:
        codecs.append(compressor)
    if shards:
        index = {"index_codecs": [as_bytes, {"name": "crc32c"}], "index_location": "end"}
        codecs = [
            {"name": "sharding_indexed", "configuration": {"chunk_shape": chunks, "codecs": codecs, **index}}
        ]
    return {
        "shape": shape,
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shards or chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": dtype.type(0).item(),
        "codecs": codecs,
        "attributes": {},
        "dimension_names": names,
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }
