"""Float16 values stored with less work: as the words that hold them, or by the device's rounding."""

from __future__ import annotations

from ridgefuse.ir.expr import Const, Expr, Op, as_result, const, op, substitute
from ridgefuse.ir.index import Var, constant, unflatten
from ridgefuse.ir.size import is_live
from ridgefuse.ir.statements import Store
from ridgefuse.ir.values import TRUE, InRange, Unpack, Unrolled, in_range, is_free, is_rounded
from ridgefuse.target.device import Features

_NOTHING = const(0, "int32")


def as_words(store: Store) -> Store | None:
    """The same store, if it can copy whole words instead of unpacking and packing them again."""
    if store.value.dtype != "float16" or store.access.word != "int32":
        return None
    word, half = Unrolled("word", store.access.width), Unrolled("half", 2)
    places = unflatten(word.index * 2 + half.index, [var.extent for var in store.lanes])
    copied = _word(substitute(store.value, dict(zip(store.lanes, places, strict=True))), half)
    return store._replace(lanes=(word,), value=copied) if copied else None


def left_to_device(value: Expr, features: Features) -> Expr:
    """A value that is about to be packed, without a cast to float16 that packing would do just as well."""
    rounds = type(value) is Op and (value.name, value.dtype) == ("cast", "float16") and is_rounded(value)
    return (
        as_result(value.args[0], "float16")
        if type(value) is Op and rounds and features.exact_float16
        else value
    )


def _word(value: Expr, half: Var) -> Expr | None:
    if type(value) is Const:
        return _NOTHING if value.text == "0.0" else None
    if type(value) is Unpack:
        whole = value.dtype == "float16" and value.place is half.index and half not in value.word.variables
        return value.word if whole else None
    if type(value) is not Op:
        return None
    if is_free(value):
        return _word(value.args[0], half)
    if value.name != "where":
        return None
    (condition, *choices), word_condition, half_condition = value.args, TRUE, TRUE
    chosen, other = (_word(choice, half) for choice in choices)
    for term in (_by_words(term, half) for term in _terms(condition)):
        if half in term.variables:
            half_condition = op("and", half_condition, term)
        else:
            word_condition = op("and", word_condition, term)
    if chosen is None or other is None or (half_condition is not TRUE and other is not _NOTHING):
        return None
    if half_condition is not TRUE:
        low, high = (
            op("where", substitute(half_condition, {half: constant(place)}), const(bits, "int32"), _NOTHING)
            for place, bits in enumerate((0xFFFF, -0x10000))
        )
        chosen = op("and", chosen, op("or", low, high))
    return op("where", word_condition, chosen, other)


def _by_words(term: Expr, half: Var) -> Expr:
    """An even number of values ends between two words, so one test serves both halves of each."""
    if (
        type(term) is InRange
        and term.index % 2 is half.index
        and not is_live(term.extent)
        and term.extent % 2 == 0
    ):
        return in_range(term.index // 2, term.extent // 2)
    return term


def _terms(condition: Expr) -> list[Expr]:
    if type(condition) is Op and condition.name == "and":
        return [term for arg in condition.args for term in _terms(arg)]
    return [condition]
