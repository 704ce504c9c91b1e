"""Whether a JSON value is what an eval expects."""

import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic_core import to_jsonable_python

from freewheel.evals.verdicts import EvalError
from freewheel.terminal import brief

ANY: Any = ...


def mismatch(expected: Any, actual: Any, place: str) -> str | None:
    """The first difference, in words. None if there is none.

    A dict names only the keys that matter, a pattern is searched for, and a function is a test.
    """
    if expected is ANY:
        return None
    if isinstance(expected, re.Pattern):
        fits, wanted = isinstance(actual, str) and bool(expected.search(actual)), f"/{expected.pattern}/"
    elif isinstance(expected, type):
        fits, wanted = isinstance(actual, expected), f"a {expected.__name__}"
    elif callable(expected):
        fits, wanted = bool(expected(actual)), "what the eval's function accepts"
    elif expected and isinstance(expected, Mapping) and isinstance(actual, dict):
        if missing := [str(key) for key in expected if key not in actual]:
            return f"{place} has no {missing[0]}: it is {shown(actual)}"
        parts = (mismatch(part, actual[key], f"{place}.{key}") for key, part in expected.items())
        return next(filter(None, parts), None)
    elif isinstance(expected, list | tuple) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"{place} has {len(actual)} items, not {len(expected)}: it is {shown(actual)}"
        parts = (mismatch(part, actual[n], f"{place}[{n}]") for n, part in enumerate(expected))
        return next(filter(None, parts), None)
    elif isinstance(expected, Decimal):
        # A model writes one as a number, and pydantic as a string with however many zeros it had.
        fits, wanted = _decimal(actual) == expected, str(expected)
    else:
        plain = to_jsonable_python(expected, fallback=repr)
        fits = plain == actual and isinstance(plain, bool) == isinstance(actual, bool)
        wanted = shown(plain)
    return None if fits else f"{place} is {shown(actual)}, not {wanted}"


def _decimal(value: Any) -> Decimal | None:
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return None


def shown(value: Any) -> str:
    return f'"{brief(value, 300)}"' if isinstance(value, str) else brief(value, 300)


def occurs(part: str | re.Pattern[str], text: str) -> bool:
    """A string is found whatever its case, and wherever the lines break, but not as part of another number."""
    if isinstance(part, re.Pattern):
        return bool(part.search(text))
    if not isinstance(part, str):
        raise EvalError("A phrase is a string or a compiled pattern. Give each as an argument of its own.")
    words = part.casefold().split()
    # "$55" is in "$55.00", and isn't in "$550" or "$55.50".
    before = r"(?<!\d)(?<!\d[.,])" if part[:1].isdigit() else ""
    after = r"(?!\d|,\d{3}|\.\d*[1-9])" if part[-1:].isdigit() else ""
    return bool(re.search(before + r"\s+".join(map(re.escape, words)) + after, text.casefold()))
