"""The forms that a layer can take, each written as standard ONNX nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from ridgefuse.ir.types import Array
from ridgefuse.measure.verify.distance import FLOAT16_MAX
from ridgefuse.optimizer.editing import Replacement
from ridgefuse.optimizer.grids import Grid, best_grid
from ridgefuse.optimizer.layers import OnnxLayer, Seen
from ridgefuse.optimizer.low_rank import Factoring
from ridgefuse.optimizer.products import LayerProduct
from ridgefuse.optimizer.rounding import BLOCK, rounded, steps_by_block, steps_by_output
from ridgefuse.optimizer.store import WeightStore

FLOAT16, INT8, WEIGHTS8, WEIGHTS4 = "float16", "int8", "8-bit weights", "4-bit weights"
# Each kind of numbers, the finest first, and the opset that it needs.
NUMBERS = {FLOAT16: 1, WEIGHTS8: 13, INT8: 13, WEIGHTS4: 21}
# Peaks that float16 holds with room for other inputs, and well above its subnormal numbers.
_HALF_PEAKS = (1e-2, FLOAT16_MAX / 4)


@dataclass(frozen=True)
class Form:
    numbers: str = ""  # empty for the layer's own
    rank: int = 0  # 0 for the whole matrix

    @property
    def opset(self) -> int:
        return NUMBERS.get(self.numbers, 1)

    def __str__(self) -> str:
        return ", ".join(filter(None, (f"rank {self.rank}" * bool(self.rank), self.numbers)))


class Writer:
    """Writes each form of a layer once."""

    def __init__(
        self,
        store: WeightStore,
        mark: str,
        seen: Mapping[OnnxLayer, Seen],
        peaks: Mapping[OnnxLayer, Sequence[float]],
    ) -> None:
        """`mark` sets new names apart from the model's."""
        self._store, self._mark, self._seen, self._peaks = store, mark, seen, peaks
        self._fragments: dict[tuple[OnnxLayer, Form, bool], Replacement] = {}
        self._grids: dict[str, Grid] = {}
        self._factorings: dict[OnnxLayer, Factoring] = {}

    def obstacle(self, layer: OnnxLayer, numbers: str) -> str:
        """Why it cannot have these numbers, or nothing."""
        product = layer.product
        if numbers == FLOAT16:
            peaks = [*self._peaks[layer], *([np.abs(product.weight).max()] if product else [])]
            if layer.dtype == numbers:
                return "it is float16 already"
            fits = max(peaks) < _HALF_PEAKS[1] and min(peaks) > _HALF_PEAKS[0] and np.isfinite(peaks).all()
            return "" if fits else "its values do not suit float16's range"
        if not product:
            return "it has no fixed matrix of weights"
        if layer not in self._seen:
            return "the samples give it no finite input"
        return "it has too few channels for blocks" * (
            numbers == WEIGHTS4 and product.weight.shape[1] < BLOCK
        )

    def factoring(self, layer: OnnxLayer) -> Factoring:
        if layer not in self._factorings:
            assert layer.product
            self._factorings[layer] = Factoring(layer.product, self._seen[layer])
        return self._factorings[layer]

    def fragment(self, layer: OnnxLayer, form: Form, *, rough: bool = False) -> Replacement:
        """A `rough` one takes the same time to run, but its weights are rounded with less care."""
        key = layer, form, rough and form.numbers in (INT8, WEIGHTS4)
        if key not in self._fragments:
            self._fragments[key] = self._written(*key).replacing(layer.node)
        return self._fragments[key]

    def _written(self, layer: OnnxLayer, form: Form, rough: bool) -> Replacement:
        node, fragment = layer.node, Replacement(self._store, f"{layer.node.output[0]}{self._mark}")
        dtype = layer.dtype if not form.numbers else FLOAT16 if form.numbers == FLOAT16 else "float32"
        operands = [name for name in node.input[: 1 if layer.product else None] if name]
        if dtype != layer.dtype:
            operands = [fragment.include(self._cast(name, dtype)) for name in operands]
        value = operands[0]
        if not layer.product:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            value = fragment.node(node.op_type, *operands, **attributes)
        elif form.rank:
            for number, (factor, seen) in enumerate(self.factoring(layer).factors(form.rank)):
                if form.numbers == INT8:
                    value = self._int8(fragment, value, factor, seen, None if number else layer, rough)
                else:
                    value = _in_floats(fragment, value, factor, seen, form.numbers, dtype, rough)
        elif form.numbers == INT8:
            value = self._int8(fragment, value, layer.product, self._seen[layer], layer, rough)
        else:
            value = _in_floats(
                fragment, value, layer.product, self._seen.get(layer), form.numbers, dtype, rough
            )
        if dtype != layer.dtype:
            fragment.node("Cast", value, to=_element(layer.dtype))
        return fragment

    def _cast(self, value: str, dtype: str) -> Replacement:
        shared = Replacement(self._store, f"{value}{self._mark}:{dtype}")
        shared.node("Cast", value, to=_element(dtype))
        return shared

    def _int8(
        self,
        fragment: Replacement,
        value: str,
        product: LayerProduct,
        seen: Seen,
        reader: OnnxLayer | None,
        rough: bool,
    ) -> str:
        """`reader` is the layer whose input `value` is. All that read one input share its rounding."""
        if reader:
            shared = Replacement(self._store, stem := f"{value}{self._mark}:bytes{product.axis}")
            if stem not in self._grids:
                readers = [each.product for each in self._seen if each.node.input[0] == reader.node.input[0]]
                self._grids[stem] = best_grid([p for p in readers if p and p.axis == product.axis], seen)
            (grid := self._grids[stem]).write(shared, value, product)
            value = fragment.include(shared)
        else:
            value = (grid := best_grid([product], seen)).write(fragment, value, product)
        product = grid.undone_in(product)
        rows = None if rough or product.op == "ConvTranspose" else grid.levelled(seen.rows)
        # Unsigned, since on x86 without VNNI ONNX Runtime's products with signed weights saturate.
        return product.write(fragment, value, _bytes(fragment, product, rows, zero=np.array(128, "uint8")))


def _in_floats(
    fragment: Replacement,
    value: str,
    product: LayerProduct,
    seen: Seen | None,
    numbers: str,
    dtype: str,
    rough: bool,
) -> str:
    if numbers == WEIGHTS8:
        return product.write(fragment, value, _bytes(fragment, product, None, zero=np.array(0, "int8")))
    if numbers == WEIGHTS4:
        rows = None if rough or not seen or product.op == "ConvTranspose" else seen.rows
        return product.write(fragment, value, _nibbles(fragment, product, rows))
    return product.write(fragment, value, dtype=dtype)


def _bytes(fragment: Replacement, product: LayerProduct, rows: Array | None, zero: Array) -> str:
    steps = steps_by_output(product.weight)
    whole = (rounded(product.weight, steps, (-127, 127), rows) + zero).astype(zero.dtype)
    parts = product.in_onnx_order(whole), steps.ravel(), np.full(steps.size, zero)
    return fragment.node("DequantizeLinear", *map(fragment.constant, parts), axis=product.onnx_output_axis)


def _nibbles(fragment: Replacement, product: LayerProduct, rows: Array | None) -> str:
    steps = steps_by_block(product.weight)
    each = np.repeat(steps, BLOCK, axis=1)[:, : product.weight.shape[1]]
    whole = product.in_onnx_order(rounded(product.weight, each, (-8, 7), rows)).astype(ml_dtypes.int4)
    parts = map(fragment.constant, (whole, product.in_onnx_order(steps)))
    return fragment.node("DequantizeLinear", *parts, axis=1 - product.onnx_output_axis, block_size=BLOCK)


def _element(dtype: str) -> int:
    return TensorProto.FLOAT16 if dtype == FLOAT16 else TensorProto.FLOAT
