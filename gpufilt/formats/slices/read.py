"""A folder or pattern of slices, read as one stack."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

from gpufilt.core.units import voxel_size
from gpufilt.errors import InputError
from gpufilt.formats.dicom import is_dicom
from gpufilt.formats.registry import read_file, slice_rank, split_suffix
from gpufilt.formats.shared.arranging import joined_voxels
from gpufilt.formats.shared.axes import UNLABELLED, squeezed
from gpufilt.formats.shared.image import MIN_IS_WHITE, ImageInfo, ReadOptions, shape_text
from gpufilt.formats.shared.lookalikes import read_all
from gpufilt.formats.shared.names import is_pattern
from gpufilt.formats.shared.values import VALUE_CALIBRATION
from gpufilt.formats.shared.voxels import StoredImage
from gpufilt.formats.slices.listing import list_slices, other_images
from gpufilt.formats.slices.numbering import PICK_A_PATTERN, labelled_axis, order_slices, unnumbered_extras
from gpufilt.messages import Message

_ROUNDING, _MOST_DEVIATION = 1e-4, 0.01  # of a slice's voxel size from the first, as a fraction


def read_slices(name: str, options: ReadOptions) -> StoredImage:
    paths, others = list_slices(name), other_images(name)
    left_out = f"{len(others):,} of its images cannot be slices, such as {others[0].name}" if others else ""
    as_batch = Message("To filter each file, pass them as FOLDER/*, without quotes, and with {-d:DIR}")
    if others and len(others) >= len(paths):
        raise InputError(f"{name} is no stack of slices: {left_out}", as_batch)
    if not paths:
        problem = "matches" if is_pattern(name) else "holds"
        raise InputError(
            f"{name} {problem} no TIFF, PNG, JPEG, BMP, GIF, WebP, JPEG 2000 or .npy slices",
            "Check the name. Subfolders are not searched, so pass each DICOM series as its own folder",
        )
    extras = unnumbered_extras(paths)
    paths = [path for path in paths if path not in extras]
    sample = read_file(paths[0], options)
    if len(sample.info.files) > 1 and sample.info.identity >= {path.resolve() for path in paths}:
        return sample  # one multi-file image, whose own metadata orders its planes
    paths, warnings = order_slices(paths, options.allow_gaps)
    if others:
        warnings += (
            Message("In {name}, {what}, and are left out. {hint}", name=name, what=left_out, hint=as_batch),
        )
    members = [] if is_pattern(name) else list(os.scandir(name))
    if any(is_dicom(Path(each)) for each in members if not slice_rank(each)):
        warnings += (f"The DICOM files in {name} are left out: they need a folder of their own",)

    def read_slice(path: str) -> StoredImage:
        return sample if path == sample.info.name else read_file(Path(path), options)

    later = read_all(list(map(str, paths)), read_slice, options)
    runs = [first := next(later)]
    axes, shape = squeezed(first.info.axes, first.info.shape)
    if len(paths) > 1 and options.axes is None and set(axes) - set("CSYX"):
        raise InputError(
            f"{paths[0]} is a stack of its own ({shape_text(shape)}), not a slice", _stacks_hint(axes, shape)
        )
    files, expected = first.file_names, _describe(first.info)
    for image in later:
        path = image.info.name
        if _describe(image.info) != expected:
            raise InputError(
                f"The slices differ: {paths[0]} is {expected}, but {path} is {_describe(image.info)}",
                PICK_A_PATTERN,
            )
        if _value_calibration(image.info) != _value_calibration(first.info):
            raise InputError(
                f"The slices differ: {paths[0]} and {path} have different value calibrations",
                "Convert them to 32-bit in ImageJ, which applies each one's own, or filter them one by one",
            )
        if len(image.info.files) > 1 and not set(files).isdisjoint(image.file_names):
            raise InputError(
                f"{path} is one of several files of an image, not a slice", "Pass one file of that image"
            )
        runs.append(image)
        files += image.file_names
    infos = [run.info for run in runs]
    calibrated = [info for info in infos if voxel_size(info.metadata.spacing, "ZYX")]
    if not options.voxel_size:
        warnings += _check_voxel_sizes(calibrated, infos)
    stems, notes = tuple(split_suffix(path.name)[0] for path in paths), first.info.notes
    if extras:
        notes += (f"Left out, for having no slice number: {', '.join(path.name for path in extras)}",)
    axis = labelled_axis(paths)
    if axis is None or axis in axes or options.axes:
        axis = "I"
    else:
        template = "The slices' names say that their axis is {axis} (if it is Z, say so: {--axes:Z{axes}})"
        notes += (Message(template, axis=axis, axes=axes),)
    metadata = replace(
        first.info.metadata,
        slice_names=stems,
        slice_origins=tuple(run.info.metadata.origin for run in runs for _ in range(run.length)),
        imagej={key: value for key, value in first.info.metadata.imagej.items() if key != "Labels"},
        ome_planes=(),
    )
    if calibrated and calibrated[0] is not first.info:
        metadata = replace(metadata, spacing=calibrated[0].metadata.spacing, resolution=None)
    info = replace(
        first.info,
        axes=axis + axes,
        shape=(len(paths), *shape),
        files=tuple(map(Path, files)),
        metadata=metadata,
        series=first.info.series if len(first.info.series) > 1 else (),
        notes=notes,
        warnings=first.info.warnings + warnings,
    )
    return StoredImage(info, joined_voxels([run.stacked(shape) for run in runs]))


def _stacks_hint(axes: str, shape: tuple[int, ...]) -> Message:
    """For files with these axes. It keeps their own labels, or a filter along T would run across movies."""
    if axes[0] in UNLABELLED and len(axes) == 3:
        advice = Message("{--axes:TZYX} for a volume in each file, RTYX for a movie")
        if shape[-1] in (3, 4):
            advice = Message("{advice}, ZYXS for colours", advice=advice)
    elif set(axes).isdisjoint(UNLABELLED):
        outer = next(axis for axis in "TR" + ascii_uppercase if axis not in axes)
        advice = Message("{--axes:{axes}}", axes=outer + axes)
    else:
        advice = Message("{--axes}, ending in YX or YXS")
    return Message(
        "Filter the files one by one (FILES... {-d:DIR}), put them end to end ({--join:T}), "
        "or name all axes, the files' first: {advice}",
        advice=advice,
    )


def _describe(info: ImageInfo) -> str:
    """All that must be equal among slices."""
    text = f"{shape_text(squeezed(info.axes, info.shape)[1])} {info.dtype}"
    if info.metadata.photometric == MIN_IS_WHITE:
        text += " min-is-white"
    if info.metadata.orientation != 1:
        text += f" in orientation {info.metadata.orientation}"
    return text


def _value_calibration(info: ImageInfo) -> dict[str, object]:
    header = info.metadata.imagej
    return {key: header[key] for key in header if VALUE_CALIBRATION.fullmatch(key)} if "cf" in header else {}


def _check_voxel_sizes(calibrated: Sequence[ImageInfo], infos: Sequence[ImageInfo]) -> tuple[str, ...]:
    """Refuse slices that state different sizes. Warn where only some state one, or they differ a little."""
    if not calibrated:
        return ()
    first, warnings = voxel_size(calibrated[0].metadata.spacing, "ZYX"), []
    for info in infos:
        size = voxel_size(info.metadata.spacing, "ZYX")
        deviation = max((abs(size[axis] / first[axis] - 1) for axis in size.keys() & first), default=0)
        if size.keys() == first.keys() and deviation <= _ROUNDING:
            continue
        one, other = (
            "x".join(f"{length:g}" for length in own.values()) + " um" if own else "none"
            for own in (first, size)
        )
        cause = f"The slices' voxel sizes differ: {calibrated[0].name} has {one}, but {info.name} has {other}"
        if deviation > _MOST_DEVIATION:
            raise InputError(
                cause, Message("Filter them one by one, or give the right one with {--voxel-size}")
            )
        template = "{cause}. The first is taken for all, unless {--voxel-size} gives another"
        warnings.append(Message(template, cause=cause))
    return tuple(warnings[:1])
