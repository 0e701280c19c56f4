"""`compile` and `open`, and the Model that they return."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from ridgefuse.api.graph import Graph, ModelLike
from ridgefuse.api.planning import Overrides, Plan, as_path, chosen_target, options_for, source_of
from ridgefuse.api.targets import DeviceLike, TargetLike, device_target, notify, notify_stale
from ridgefuse.engine.arrays import Inputs, named_tensors
from ridgefuse.engine.bundle import read_bundle, write_bundle
from ridgefuse.engine.choice import chosen_for
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.images import Images, with_images
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Dims, Outputs, Shapes, Source, Values
from ridgefuse.engine.specialise import Variants
from ridgefuse.engine.variant import Variant
from ridgefuse.errors import InputError
from ridgefuse.measure.results import Progress, silent
from ridgefuse.passes.options import Options
from ridgefuse.runtime import Device, open_device
from ridgefuse.target.schema import Target

if TYPE_CHECKING:
    from ridgefuse.api.profile import Profile


class Model:
    """A model that runs on a device. Made by `compile` or `open`. Threads may share one."""

    def __init__(
        self, variants: Variants, device: DeviceLike, *, chosen_target: bool, bundle: Sequence[Compiled] = ()
    ) -> None:
        self._bundle = bundle  # all the plans that it was opened with, whichever this device runs
        self._variants, self._wanted_device, self._chosen_target = variants, device, chosen_target

    @cached_property
    def _device(self) -> Device:
        device = open_device(self._wanted_device)
        notify_stale(self.target, device.info)
        return device

    @property
    def device(self) -> str:
        """The name of the device that it runs on."""
        return self._device.identity.name

    @property
    def target(self) -> Target:
        """What it is planned for."""
        return self._variants.target

    @property
    def metadata(self) -> dict[str, str]:
        """The ONNX file's own keys and values, such as class names. A bundle keeps them."""
        source = self._variants.source
        return source.file.metadata if source else dict(self._bundle[0].metadata)

    def run(self, inputs: Inputs = None, *, on_device: Collection[str] | str = ()) -> dict[str, Any]:
        """Each output by name, in the model's order: an array, or a DeviceTensor if it is named `on_device`.

        `inputs` holds either kind by name or in the model's order; a model's only input may be given bare.
        """
        if isinstance(on_device, str):
            on_device = (on_device,)
        elif not isinstance(on_device, Iterable):
            raise InputError(f'on_device must name outputs, such as ["present.0.key"], but is {on_device!r}')
        return self._run(inputs, None, tuple(on_device))

    def _run(
        self, inputs: Inputs, outputs: Collection[str] | None, on_device: Collection[str] = ()
    ) -> dict[str, Any]:
        variants = self._variants
        tensors = named_tensors(variants.specs, inputs, variants.cut)
        return variants.run(self._device, tensors, outputs, on_device)

    def profile(
        self, inputs: Inputs = None, *, runs: int | None = None, progress: Progress = silent
    ) -> Profile:
        """Measure every kernel, and set that beside its prediction.

        Inputs that are left out are made up, at the shapes of the last run. Where no target was named and
        the device has no calibration, a quick one is made and stored, and the model is planned again.
        """
        from ridgefuse.api.profile import profile  # reports and statistics are slow to import

        return profile(
            self._variants, self._device, inputs, runs, progress, own_target=not self._chosen_target
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a bundle, which `open` runs with neither the ONNX file nor a shader compiler.

        Declared ranges are kept. With none, a model with open dimensions is saved at the shapes of its last
        run. Of the files that exist, only a bundle is replaced.
        """
        source = self._variants.source
        plans = self._bundle or [self._variants.declared().compiled]
        write_bundle(plans, as_path(path), source.file.paths if source else ())

    def close(self) -> None:
        """Free its device memory now, and not when it is collected."""
        self._variants.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model of {[spec.name for spec in self._variants.specs]} for {self.target.name!r}>"


def compile(
    model: ModelLike | Graph | Plan | Source,
    target: TargetLike | None = None,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    values: Values | None = None,
    outputs: Outputs | None = None,
    images: Images | None = None,
    fusion: str | None = None,
    layout: str | None = None,
    precision: str | None = None,
    fuse: Overrides | None = None,
    split: Overrides | None = None,
    fast_math: bool | None = None,
    max_memory: int | str | None = None,
    device: DeviceLike = None,
    dump: str | PathLike[str] | None = None,
) -> Model:
    """Compile a model, with the options of `plan`. `device` is an index or a part of a name.

    Dimensions that are left open are taken from each run's inputs, and from the second set of shapes on, one
    plan serves all sizes up to a capacity. With a `target` and no `device`, none is opened until the first
    run, so that a bundle can be saved for any target anywhere.
    `images` makes inputs take frames of bytes, which the device resizes and normalises.
    """
    options = options_for(model, fusion, layout, precision, fuse, split, fast_math, max_memory=max_memory)
    source = (
        (model if isinstance(model, Source) else source_of(model)).bound(dims, shapes).cut(values, outputs)
    )
    source, chosen = with_images(source, images), chosen_target(model, target)
    planned = model._planned if isinstance(model, Plan) else None
    if chosen:
        used = chosen
    else:
        used = planned.plan.target if planned and device is None else device_target(open_device(device).info)
    if dump is not None:
        planned = plan_model(source, used, options, dump=as_path(dump))
    made_of = planned and (planned.source, planned.plan.target, planned.plan.options)
    reusable = dump is not None or made_of == (source, used, options)
    reused = Variant(planned.compile(), source) if planned and reusable else None
    variants = Variants(source, used, options, reused, notify)
    result, first = Model(variants, device, chosen_target=chosen is not None), variants.ready()
    if chosen is None or device is not None:
        opened = result._device
        if first:
            first.on(opened)
    return result


def open(path: str | PathLike[str], *, device: DeviceLike = None) -> Model:
    """Load a bundle that `Model.save` or `ridgefuse compile` wrote. Nothing is planned or compiled.

    Of several targets, it takes the best that the device accepts: `Model.target` says which.
    """
    bundle = read_bundle(as_path(path))
    variant = Variant(chosen_for(bundle, open_device(device).info))
    variants = Variants(None, variant.target, Options(), variant)
    model = Model(variants, device, chosen_target=False, bundle=bundle)
    variant.on(model._device)
    return model
