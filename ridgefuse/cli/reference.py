"""`verify --reference`: a variant or a bundle against its original."""

from __future__ import annotations

from pathlib import Path

from msgspec import to_builtins

from ridgefuse.cli import options as o
from ridgefuse.cli.request import Request
from ridgefuse.cli.samples import read_samples, sample_files
from ridgefuse.cli.streams import console, fail_on, progress_bar, show_json
from ridgefuse.errors import InputError
from ridgefuse.importer import ModelFile
from ridgefuse.measure.verify.samples import checked_samples
from ridgefuse.measure.verify.stepping import DeviceEngine
from ridgefuse.measure.verify.variants import Engine, InOnnxRuntime, variant_error
from ridgefuse.report.export.document import FORMAT, strict
from ridgefuse.report.optimization.terminal import print_variant_error
from ridgefuse.runtime import open_device

# With any of these an ONNX file is compiled and run on the device, since they change what it computes there.
_COMPILING = (
    "target",
    "fusion",
    "layout",
    "precision",
    "fast_math",
    "fuse",
    "split",
    "max_memory",
    "device",
    "dump",
)


def verify_against(
    request: Request,
    reference: Path | None,
    folder: Path | None,
    tolerance: float | None,
    *,
    all_layers: bool,
    json: bool,
) -> None:
    if reference is None:
        raise InputError("--inputs DIR goes with --reference ORIGINAL.onnx. For one sample, use --input FILE")
    if bool(folder) == bool(request.inputs):
        raise InputError("--reference needs real samples, given in one way: --inputs DIR, or --input FILE")
    original = o.read_source(reference, None, None, request.value, request.keep).file
    names = [spec.name for spec in original.inputs]
    given = read_samples(sample_files(folder), names) if folder else {"the input": request.arrays(names)}
    samples = checked_samples(original, given)
    engine = _engine(request, original)
    with progress_bar() as progress:
        result = variant_error(engine, original, samples, progress)
    is_over = tolerance is not None and not result.error <= tolerance
    if json:
        show_json(
            strict({"format": FORMAT, "ok": not is_over, "tolerance": tolerance, **to_builtins(result)})
        )
    else:
        print_variant_error(result, console(), all_layers=all_layers)
    fail_on([f"the error of {result.error:.3g} is over the tolerance of {tolerance}"] * is_over)


def _engine(request: Request, original: ModelFile) -> Engine:
    if o.is_bundle(request.model) or any(getattr(request, name) for name in _COMPILING):
        return DeviceEngine(open_device(request.device), request.fitter())
    return InOnnxRuntime(request.declared.file, original)
