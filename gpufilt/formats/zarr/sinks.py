"""The sinks of a Zarr under way: one for each level. A cluster's workers write through copies."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpufilt.core.framing import Compress
from gpufilt.core.regions import Region
from gpufilt.formats.shared.sink import OutputPlan, Receipt, Sink
from gpufilt.formats.shared.voxels import Voxels
from gpufilt.formats.zarr import ngff_write
from gpufilt.formats.zarr.level import Level, Ranges
from gpufilt.formats.zarr.storage import Folder


class LevelSink(Sink):
    def __init__(self, output: OutputPlan, level: Level, threads: int) -> None:
        super().__init__(replace(output, info=replace(output.info, shape=level.shape)))
        self._level, self._threads = level, threads
        self.chunk_shape = tuple(map(min, level.layout.file_shape, level.shape))

    def __reduce__(self) -> tuple[object, ...]:
        return LevelSink, (self._output, self._level, self._threads)

    def _write(self, region: Region, voxels: np.ndarray, compress: Compress | None) -> Ranges:
        self._level.write(region, voxels, self._threads, compress if self._output.takes_frames else None)
        return {}

    def checksum(self, region: Region) -> int | None:
        return self._level.checksum(region)

    def written(self) -> Voxels:
        return self._written

    @cached_property
    def _written(self) -> Voxels:
        return self._level.voxels()


class ZarrSink(LevelSink):
    """That of the full resolution. Until `write_metadata` there is none, so nothing looks like an image."""

    def __init__(self, output: OutputPlan, levels: Sequence[Level], threads: int) -> None:
        super().__init__(output, levels[0], threads)
        self._levels, self.folder = levels, (levels[0].folder / "..").path
        self._attributes: dict[str, Any] | None = None
        self.lower_levels = [LevelSink(output, level, threads) for level in levels[1:]]
        self._ranges: Ranges = {}
        self._needs_ranges = bool(ngff_write.omero(output.info, {}, True))

    def __reduce__(self) -> tuple[object, ...]:
        return ZarrSink, (self._output, self._levels, self._threads)

    def _write(self, region: Region, voxels: np.ndarray, compress: Compress | None) -> Ranges:
        super()._write(region, voxels, compress)
        return self._level.channel_ranges(region, voxels) if self._needs_ranges else {}

    def acknowledge(self, receipt: Receipt) -> None:
        super().acknowledge(receipt)
        for channel, ends in receipt.findings.items():
            known = self._ranges.get(channel, ends)
            self._ranges[channel] = min(*known, *ends), max(*known, *ends)

    def finish(self, keeps_scale: bool) -> None:
        info, options = self._output.info, self._output.options
        self._attributes = ngff_write.group_attributes(info, self._levels, self._ranges, keeps_scale, options)

    def write_metadata(self, root: Folder) -> None:
        """That of the arrays, and last that of the group, which makes it an image."""
        if self._attributes is None:
            raise ValueError(f"{self._output.path} was closed before it was finished")
        for level in self._levels:
            for name, content in level.metadata().items():
                root.storage.write((root / level.folder.name).key_of(name), [content])
        group: dict[str, Any] = {".zattrs": self._attributes, ".zgroup": {"zarr_format": 2}}
        if self._level.zarr_format == 3:
            group = {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": self._attributes}}
        for name, fields in group.items():
            root.storage.write(root.key_of(name), [json.dumps(fields, indent=2).encode()])

    def __exit__(self, failure: type | None, *details: Any) -> None:
        with ExitStack() as closing:
            for sink in self.lower_levels:
                closing.callback(sink.__exit__, failure, *details)
            super().__exit__(failure, *details)
