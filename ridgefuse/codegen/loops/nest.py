"""A kernel in given layouts, as a nest of plain loops over flat memory: what every skeleton starts from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

from ridgefuse.codegen.loops.reductions import Sweep, sweeps_of
from ridgefuse.ir.expr import (
    Arranged,
    Expr,
    FaultKind,
    Guard,
    Lookup,
    Read,
    Shifted,
    Tensor,
    read_replacer,
    substituter,
)
from ridgefuse.ir.index import Div, Formula, Index, Mod, Var
from ridgefuse.ir.kernel import Kernel
from ridgefuse.ir.layout import WIDEST_WORDS, Layout, plain
from ridgefuse.ir.node import Node, Rewrite, walk
from ridgefuse.ir.size import Over, SizeProduct, is_live, value_at
from ridgefuse.ir.stage import axes
from ridgefuse.ir.types import BYTE_TYPES, TINY_INTEGERS, WIDE_TYPES, is_float
from ridgefuse.ir.values import Register


@dataclass(frozen=True)
class Output:
    memory: Tensor  # flat
    position: Index
    value: Expr
    spare: tuple[Index, int] | None  # an index along which a store may run on into padding, and its block


@dataclass(frozen=True, eq=False)
class Nest:
    """Reads of activations are flat here. Reads of constants keep their axes, to be repacked later.

    The constants that are `unmoved` have a layout, and are read as activations are.
    """

    kernel: Kernel
    layouts: Mapping[str, Layout]  # by tensor name
    axes: tuple[Var, ...]  # from the slowest in the output to the fastest
    sweeps: tuple[Sweep, ...]
    outputs: tuple[Output, ...]
    faults: tuple[tuple[FaultKind, Expr], ...]
    earlier: tuple[Nest, ...] = ()  # those of the kernel's earlier steps
    # Live extents that its axes may run past. What it stores there does no harm, but must raise no fault.
    edges: tuple[tuple[Index, int], ...] = ()

    @cached_property
    def roots(self) -> tuple[Node, ...]:
        bodies = [reduction.body for sweep in self.sweeps for reduction in sweep.reductions]
        stored = [node for output in self.outputs for node in (output.position, output.value)]
        return (*bodies, *stored, *(fault for _, fault in self.faults))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(walk(self.roots))

    @cached_property
    def result_axes(self) -> dict[Register, frozenset[Var]]:
        """The axes along which each reduction's value differs."""
        found: dict[Register, frozenset[Var]] = {}
        for sweep in self.sweeps:
            for reduction in sweep.reductions:
                inner = [found[node] for node in walk([reduction.body]) if isinstance(node, Register)]
                found[reduction.result] = reduction.body.variables.intersection(self.axes).union(*inner)
        return found

    @cached_property
    def in_place(self) -> tuple[Tensor, ...]:
        """Inputs of which each invocation reads only the very words that it then writes."""
        output, layout = self.outputs[0], self.layouts[self.outputs[0].memory.name]
        if (
            self.earlier
            or len(self.outputs) > 1
            or self.faults
            or self.kernel.shape != self.kernel.outputs[0].shape
        ):
            return ()
        swept = walk(reduction.body for sweep in self.sweeps for reduction in sweep.reductions)
        barred = {node.tensor.name for node in swept if isinstance(node, Read)}
        barred |= {
            n.tensor.name for n in self.nodes if isinstance(n, Read) and n.indices != (output.position,)
        }
        return tuple(
            tensor
            for tensor in self.kernel.activations[:-1]
            if tensor.name not in barred
            and not (layout.packed or self.layouts[tensor.name].packed)
            and (tensor.dtype in WIDE_TYPES) == (output.memory.dtype in WIDE_TYPES)
        )

    @cached_property
    def unmoved(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.kernel.constants if tensor.name in self.layouts}

    @property
    def is_online(self) -> bool:
        return any(sweep.online for sweep in self.sweeps)

    def is_constant(self, read: Read) -> bool:
        return read.tensor.name not in self.layouts

    def rewritten(self, rewrite: Rewrite) -> Nest:
        sweeps = tuple(
            replace(sweep, reductions=tuple(replace(r, body=rewrite(r.body)) for r in sweep.reductions))
            for sweep in self.sweeps
        )
        outputs = tuple(
            Output(
                o.memory, rewrite(o.position), rewrite(o.value), o.spare and (rewrite(o.spare[0]), o.spare[1])
            )
            for o in self.outputs
        )
        checks = tuple((kind, rewrite(fault)) for kind, fault in self.faults)
        edges = tuple((rewrite(index), extent) for index, extent in self.edges)
        return Nest(self.kernel, self.layouts, self.axes, sweeps, outputs, checks, (), edges)


def nest_of(kernel: Kernel, layouts: Sequence[Layout]) -> Nest:
    """`layouts` are those of `kernel.activations`."""
    by_name = {tensor.name: layout for tensor, layout in zip(kernel.activations, layouts, strict=True)}
    by_name |= {step.outputs[0].name: plain(len(step.shape)) for step in kernel.earlier}
    by_name |= {tensor.name: replace(plain(tensor.rank), packed=True) for tensor in _unmoved(kernel)}
    *earlier, nest = (replace(_nest(step, by_name), kernel=kernel) for step in (*kernel.earlier, kernel))
    return replace(nest, earlier=tuple(earlier))


def _unmoved(kernel: Kernel) -> set[Tensor]:
    """Weights in blocks with their scales, and those in panels: one copy serves every kernel and size."""
    found = {tensor for tensor in kernel.constants if tensor.dtype in TINY_INTEGERS}
    if found or any(tensor.dtype in BYTE_TYPES for tensor in kernel.constants):
        for total in kernel.reductions:
            reads = (n for n in walk([total.body]) if type(n) is Read and n.tensor in kernel.constants)
            tables = {r.tensor for r in reads if r.variables > r.variables.intersection(total.over) > set()}
            if len({is_float(tensor.dtype) for tensor in tables}) == 2:
                found |= tables
    return found.union(tensor for tensor in kernel.constants if isinstance(tensor, Arranged))


def _nest(kernel: Kernel, by_name: Mapping[str, Layout]) -> Nest:
    def memory(tensor: Tensor) -> Tensor:
        return Tensor(tensor.name, (by_name[tensor.name].elements(tensor.shape),), tensor.dtype)

    def flat(read: Read) -> Expr:
        layout = by_name.get(read.tensor.name)
        return (
            Read(memory(read.tensor), (layout.position(read.indices, read.tensor.shape),)) if layout else read
        )

    domain = axes(kernel.shape)
    sweeps, values, checks = sweeps_of(kernel)
    outputs = []
    for write, value in zip(kernel.writes, values, strict=True):
        layout, shape = by_name[write.tensor.name], write.tensor.shape
        indices = [var.index + start for var, start in zip(domain, write.start, strict=True)]
        if isinstance(value, Shifted):
            indices[0] += value.rows
            value = value.value
        position, spare = layout.position(indices, shape), None
        if (
            layout.block > 1
            and indices[layout.block_axis].high == write.tensor.capacity[layout.block_axis] - 1
        ):
            spare = domain[layout.block_axis].index, layout.block
        elif layout.block == 1 and kernel.shape == shape:
            spare = position, WIDEST_WORDS
        elif len(shape) == 1 and position.high == write.tensor.room - 1:  # the last piece of a flat tensor
            spare = domain[0].index, WIDEST_WORDS
        outputs.append(Output(memory(write.tensor), position, value, spare))
    long = tuple(var for var in domain if var.extent > 1)
    edges = tuple((var.index, var.live) for var in domain if is_live(var.live))
    nest = Nest(kernel, by_name, long, sweeps, tuple(outputs), checks, (), edges)
    nest = _merged(_refined(nest.rewritten(read_replacer(flat))))
    order = sorted(nest.axes, key=lambda var: -stride(nest.outputs[0].position, var))
    return replace(nest, axes=tuple(order))


def stride(index: Index, var: Var) -> int:
    """How far `index` usually moves when `var` goes up by one. A computed index moves anywhere."""
    near = far = 0
    for atom, factor in index.terms:
        if atom is var:
            near += factor
        elif var in atom.variables:
            if isinstance(atom, Lookup):
                return 1 << 30
            if isinstance(atom, Formula):
                scale = (
                    value_at(atom.left, {}) if type(atom) is SizeProduct and not atom.left.variables else 1
                )
                moved = factor * scale * (stride(atom.left, var) + stride(atom.right, var))
                near, far = (near, far + factor) if type(atom) is Over else (near + int(moved), far)
                continue
            assert isinstance(atom, Div | Mod)
            inner = stride(atom.numerator, var)
            if isinstance(atom, Div):
                far += factor * max(inner // atom.divisor, 1)
            elif isinstance(atom.numerator.terms[0][0], Div):
                far += factor * inner
            else:
                near += factor * inner
    return abs(near) or abs(far)


def _replaced(nest: Nest, changes: Mapping[Var, tuple[Index, tuple[Var, ...]]]) -> Nest:
    """Give each changed variable its value in terms of the variables that take its place."""

    def swapped(variables: tuple[Var, ...]) -> tuple[Var, ...]:
        return tuple(dict.fromkeys(new for old in variables for new in changes.get(old, (0, (old,)))[1]))

    nest = nest.rewritten(substituter({var: index for var, (index, _) in changes.items()}))
    sweeps = tuple(replace(sweep, over=swapped(sweep.over)) for sweep in nest.sweeps)
    return replace(nest, axes=swapped(nest.axes), sweeps=sweeps)


def _refined(nest: Nest) -> Nest:
    """Split each variable that is divided by a factor of its extent, which erases the division."""
    while True:
        changes: dict[Var, tuple[Index, tuple[Var, ...]]] = {}
        for node in nest.nodes:
            if type(node) is Div or type(node) is Mod:
                for var, factor in node.numerator.terms:
                    step = node.divisor // math.gcd(factor, node.divisor)
                    if type(var) is Var and 1 < step < var.extent and var.extent % step == 0:
                        outer, inner = Var(f"{var.name}a", -(-var.live // step)), Var(f"{var.name}b", step)
                        if var in nest.axes or var.live % step == 0:  # a sum may not run past its end
                            changes.setdefault(var, (outer.index * step + inner.index, (outer, inner)))
        if not changes:
            return nest
        nest = _replaced(nest, changes)


def _merged(nest: Nest) -> Nest:
    """Join variables that always move through memory as one, so that tiles can span them."""
    indices = [index for index in _placing_indices(nest) if index.terms]
    factors = [dict(index.terms) for index in indices]
    constants = [node.variables for node in nest.nodes if type(node) is Read and nest.is_constant(node)]
    changes: dict[Var, tuple[Index, tuple[Var, ...]]] = {}
    for variables in (nest.axes, *(sweep.over for sweep in nest.sweeps)):
        inside: dict[Var, Var] = {}
        for outer, inner in permutations(variables, 2):
            if (
                outer not in inside
                and inner not in inside.values()
                and not is_live(inner.live)
                and any(inner in terms for terms in factors)
                and all(terms.get(outer, 0) == terms.get(inner, 0) * inner.extent for terms in factors)
                and all((outer in used) == (inner in used) for used in constants)
            ):
                inside[outer] = inner
        for head in [var for var in inside if var not in inside.values()]:
            chain = [head]
            while chain[-1] in inside:
                chain.append(inside[chain[-1]])
            whole = Var(f"{head.name}m", math.prod(var.live for var in chain))
            step = math.prod(var.extent for var in chain)
            for var in chain:
                step //= var.extent
                changes[var] = whole.index // step % var.extent, (whole,)
    return _replaced(nest, changes) if changes else nest


def _placing_indices(nest: Nest) -> Iterator[Index]:
    """Every index but those of constants, which can be repacked for any order."""
    seen: set[Node] = set()
    stack = list(nest.roots)
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        if type(node) is Index:
            yield node
        if not (type(node) is Read and nest.is_constant(node) and is_repackable(node)):
            stack.extend(node.children)


def is_gathered(node: Node) -> bool:
    return any(type(part) is Lookup for part in walk(node.children))


def is_repackable(read: Node) -> bool:
    """Whether it is known before a run which element of a constant this reads."""
    return not read.symbols and not is_gathered(read)


def guarded_variables(expr: Expr) -> frozenset[Var]:
    return frozenset[Var]().union(*(node.index.variables for node in walk([expr]) if isinstance(node, Guard)))
