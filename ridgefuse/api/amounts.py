"""Amounts of memory as people write them."""

from __future__ import annotations

import re
from fractions import Fraction
from numbers import Real

from ridgefuse.errors import InputError

_AMOUNT = re.compile(r"(\d{1,3}(?:,\d{3})+|\d{1,18}(?:\.\d{1,18})?) *(?:([kmgt])(i?))?(?:b|bytes)?")


def byte_count(given: object) -> int:
    """From a number of bytes, or from text such as 200MB or 1.5 GiB."""
    count = 0
    if isinstance(given, str) and (found := _AMOUNT.fullmatch(given.strip().lower())):
        number, prefix, binary = found.groups()
        count = int(
            Fraction(number.replace(",", "")) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        )
    elif isinstance(given, Real) and not isinstance(given, bool) and 0 < float(given) < 2**63:
        count = int(float(given))
    if not 0 < count < 2**63:
        raise InputError(f"the limit on memory must be a size, such as 200MB or 1.5GiB, but is {given!r}")
    return count
