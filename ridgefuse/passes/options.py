"""What a user can ask of the planner."""

from __future__ import annotations

from dataclasses import dataclass

from ridgefuse.errors import InputError

CHOICES = {"fusion": ("auto", "rules", "none"), "layout": ("auto", "plain"), "precision": ("fp32", "fp16")}


@dataclass(frozen=True)
class Options:
    fusion: str = "auto"
    layout: str = "auto"
    precision: str = "fp32"
    # Each entry is a node's name, which stands for it and its producers, or names joined by commas.
    fuse: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    fast_math: bool = False  # allows rewrites whose rounding errors reach beyond an output's own inputs
    assume: tuple[str, ...] = ()  # what predictions take a run to do: NODE=TRIPS, NODE=then or NODE=else
    max_memory: int | None = None  # in bytes, for a plan's peak

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}; choose one of {', '.join(choices)}")
