"""Text and JSON that a command is given, as an argument or on stdin."""

import sys
from typing import Any

from freewheel.decoding import decoded
from freewheel.errors import FreewheelError


def text_from(argument: str) -> str:
    """`-` stands for stdin."""
    if argument == "-":
        return decoded(sys.stdin.buffer.read(), "The input").removesuffix("\n")
    return decoded(argument.encode(errors="surrogatepass"), "The argument")


def json_from(argument: str, name: str) -> Any:
    from pydantic_core import from_json

    try:
        return from_json(text_from(argument).encode(), allow_inf_nan=False)
    except ValueError as error:
        raise FreewheelError(
            f"""{name} isn't JSON: {error}. Write it like '{{"id": 7}}', or '"some text"' for a string."""
        ) from None
