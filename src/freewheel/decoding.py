"""Text as users save it: with or without a byte-order mark, and with Windows' line ends."""

from freewheel.errors import FreewheelError


def decoded(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FreewheelError(f"{name} isn't UTF-8 text. Give it in that encoding.") from None
    if "\0" in text:
        raise FreewheelError(f"{name} holds NUL bytes, as UTF-16 does. Save it again as UTF-8.")
    return text.replace("\r\n", "\n")
