"""Calls the runner's programs, and writes bundles for them."""

import hashlib
import json
import os
import subprocess
import zipfile

import msgspec
import numpy as np
from msgspec.structs import replace

from ridgefuse.engine.bundle import write_bundle
from ridgefuse.engine.compiled import Compiled
from ridgefuse.ir.manifest import Buffer, Manifest, Port
from ridgefuse.target.builtin import builtin_target
from tests.runtime.images import image_of

# Mesa leaks, from a library that is unloaded before a suppression could name it. So leaks are looked for
# with no driver and with SwiftShader. The application counts Vulkan's objects on any.
WITH_DRIVER = {"ASAN_OPTIONS": f"detect_leaks={int('swiftshader' in os.environ.get('VK_ICD_FILENAMES', ''))}"}
NO_DRIVER = {"VK_ICD_FILENAMES": "none.json", "VK_DRIVER_FILES": "none.json", "VK_INSTANCE_LAYERS": ""}
SIGNS = ("Sanitizer", "runtime error", "Validation")


def call(program, *arguments, driver=True):
    """Fails on a crash, and on anything that a sanitiser or the validation layers say."""
    environment = os.environ | (WITH_DRIVER if driver else NO_DRIVER)
    done = subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, errors="replace", env=environment
    )
    said = done.stdout + done.stderr
    assert done.returncode in (0, 2, 3), said
    assert not any(sign in said for sign in SIGNS), said
    return done


def refusal(program, *arguments, code=2, driver=True):
    done = call(program, *arguments, driver=driver)
    assert done.returncode == code, done.stderr
    assert "error: " in done.stderr
    return done.stderr


def input_options(folder, inputs):
    for number, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"input{number}.npy", array)
        yield from ("--input", f"{name}={folder}/input{number}.npy")


def outputs_of(program, bundle, inputs, *options):
    """By their files' names."""
    folder = bundle.parent / "outputs"
    done = call(program, "run", bundle, *input_options(bundle.parent, inputs), "-o", folder, *options)
    assert done.returncode == 0, done.stderr
    return {path.stem: np.load(path) for path in folder.iterdir()}


def entries_of(image, *, staging=False):
    """All that the runner needs of a bundle, but for the index."""
    entries = {
        "manifest.json": msgspec.json.encode(image.manifest),
        "target.json": json.dumps({"device": {"features": {"unified_memory": not staging}}}).encode(),
    }
    entries |= {f"shaders/{number}.spv": spirv for number, spirv in enumerate(image.spirv)}
    for number, buffer in enumerate(image.manifest.buffers):
        if buffer.role == "constant":
            entries[f"weights/{number}.bin"] = image.constant(number).tobytes()
    return entries


def indexed(entries, **index):
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in entries.items()}
    index = {"format": 1, "version": "0.1.0", "sha256": sums} | index
    return entries | {"bundle.json": json.dumps(index).encode()}


def zipped(folder, entries, **options):
    with zipfile.ZipFile(folder / "model.rfz", "w", **options) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return folder / "model.rfz"


def bundle_of(folder, image, *, staging=False):
    return zipped(folder, indexed(entries_of(image, staging=staging)))


def bundle_of_plans(folder, *plans, metadata=None):
    """A bundle of today's format. A plan is an image and its Target."""
    compiled = [Compiled(image, None, target, metadata or {}) for image, target in plans]
    write_bundle(compiled, folder / "plans.rfz")
    return folder / "plans.rfz"


def target_of(info, name="some target", *, staging=False):
    features = replace(info.features, unified_memory=not staging)
    return replace(builtin_target("portable"), name=name, device=replace(info, features=features))


def identity(dtype, shape, inputs=("x",), outputs=("y",)):
    """An image with no kernel, whose outputs are its input."""
    buffer = Buffer("input", max(4, 4 * int(np.prod(shape))))
    ports = (tuple(Port(name, dtype, shape, 0) for name in names) for names in (inputs, outputs))
    return image_of(Manifest((buffer,), (), (), *ports), [])
