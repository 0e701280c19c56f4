"""A Source with inputs that take a camera's frames."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ridgefuse.engine.source import Source
from ridgefuse.errors import InputError
from ridgefuse.importer.dimensions import check_names
from ridgefuse.importer.images import ImageInput, with_image

Images = Mapping[str, ImageInput]


def with_images(source: Source, images: Images | None) -> Source:
    """The dimensions and shapes that were given for those inputs say what the frames are resized to."""
    if images is None:
        return source
    if not isinstance(images, Mapping) or not all(isinstance(each, ImageInput) for each in images.values()):
        example = '{"x": ImageInput("rgba", 1920, 1080)}'
        raise InputError(f"images must be a dictionary, such as {example}, but is {images!r}")
    specs = {spec.name: spec for spec in source.file.inputs}
    check_names("input", images, list(specs))
    file, shapes = source.file, dict(source.shapes)
    sizes: Mapping[Any, Any] = source.dims
    for name, image in images.items():
        declared = specs[name].shape
        shape = shapes.get(name) or [sizes.get(extent, extent) for extent in declared]
        if specs[name].ranked and not (len(shape) == len(declared) and all(map(_allows, declared, shape))):
            raise InputError(
                f"input {name!r} must have the shape {list(declared)}, but was given {list(shape)}"
            )
        file = with_image(file, name, image, shape)
        if name in shapes:
            shapes[name] = (shapes[name][0], *image.shape)
    used_up = _open_names(source) - _open_names(changed := replace(source, file=file, shapes=shapes))
    return replace(changed, dims={name: size for name, size in source.dims.items() if name not in used_up})


def _allows(declared: int | str | None, given: object) -> bool:
    return not isinstance(declared, int) or declared == given


def _open_names(source: Source) -> set[str]:
    return {
        extent for spec in source.file.declared_inputs for extent in spec.shape if isinstance(extent, str)
    }
