"""Why a model call failed, and whether to try again."""

import math
import re
from collections.abc import Mapping

from freewheel.errors import FreewheelError
from freewheel.log.values import Fault

_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context[ _](length|window|size|limit)|maximum number of tokens allowed", re.I
)
_OVERFULL = re.compile(
    r"too much media|too many (images|total text bytes)|maximum of \d+ PDF pages|payload size exceeds"
    r"|document_text_limit_exceeded|request_json_values_limit_exceeded|request_body_too_large",
    re.I,
)
_NEVER_FITS = re.compile(r"Request too large for .* per min")
"""OpenAI's 429 for one request that is over a whole minute's tokens. No wait mends it."""
_UNPAID = re.compile(
    r"billing_(error|required|unavailable)|(spend|usage)_limit_(reached|exceeded)|insufficient_quota"
    r"|credit[ _]balance|API usage limits|credits are depleted|spending cap",
    re.I,
)
_DAILY_QUOTA = re.compile(r"PerDay")
"""Gemini's 429 for this still says to try again in some seconds."""
_BARRED = re.compile(r"organization_on_hold|organization has been disabled|location is not supported")
"""These come as a 400, but nothing in the request is at fault."""
_WRONG_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)")
_MAX_DETAIL = 500


class ModelError(FreewheelError):
    def __init__(self, message: str, fault: Fault = "transient", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        """The seconds that the API asked us to wait."""


class Overfull(ModelError):
    """The request has too many bytes, images or pages, as against too many tokens."""


def refusal(
    api: str, key: str, status: int, message: str, codes: str = "", retry_after: str | None = None
) -> ModelError:
    """Classify an API's error. `key` names the variable that holds its key; `codes` are its own terms."""
    # APIs share little beyond the status: a full context and spent credit often show only in the wording.
    clues = f"{codes} {message}"
    fault: Fault
    kind = ModelError
    if status == 402 or _UNPAID.search(clues):
        fault, fix = "fatal", "Add credit or raise the account's spend limit, then retry."
    elif status == 429 and _DAILY_QUOTA.search(codes):
        fault, fix = "fatal", "The day's quota is used up. Raise it, or retry tomorrow."
    elif _BARRED.search(clues):
        fault, fix = "fatal", f"Take it up with {api}, then retry."
    elif status == 401 or _WRONG_KEY.search(clues):
        fault, fix = "fatal", f"Set {key} to a valid key, then retry."
    elif status == 403:
        fault, fix = "fatal", f"Check that the key in {key} may use this model, then retry."
    elif status == 404:
        fault, fix = "fatal", "Check the model's name and the base URL."
    elif status == 413 or (status == 400 and _OVERFULL.search(clues)):
        kind, fault, fix = (
            Overfull,
            "too_long",
            "Send fewer or smaller attachments, or shorten the conversation.",
        )
    elif (status in (400, 422, 500) and _TOO_LONG.search(clues)) or _NEVER_FITS.search(message[:_MAX_DETAIL]):
        fault, fix = "too_long", "Shorten the conversation, or lower max_tokens."
    elif status in (408, 409, 429, 499) or status >= 500:
        fault, fix = "transient", "This usually passes: try again."
    elif status == 400 and "/v1/responses" in message:
        fault, fix = "fatal", "Name the model as openai:responses/NAME."
    elif status in (400, 422):
        fault, fix = "invalid", "Check the model's options, the tools and any attachments."
    else:
        fault, fix = "fatal", "Check the base URL, and any proxy in between."
    detail = " ".join(message[:_MAX_DETAIL].split()).rstrip(".").encode(errors="replace").decode()
    return kind(f"{api} answered {status}: {detail}. {fix}", fault, _seconds(retry_after))


def unreachable(api: str, key: str, url: str, error: BaseException) -> ModelError:
    """For any other error from an SDK, which lets through those of its HTTP and TLS libraries."""
    # Only the type: the text of a header error can hold the key.
    cause = type(error.__cause__ or error).__name__
    if cause in ("UnsupportedProtocol", "InvalidURL"):
        return ModelError(f"{api}'s base URL isn't valid. Set {url} to a whole http(s):// URL.", "fatal")
    if re.search("LocalProtocolError|UnicodeEncodeError|control character", f"{cause} {error}"):
        return ModelError(f"The request to {api} holds a stray character. Check {key} for one.", "fatal")
    return ModelError(f"The request to {api} failed ({cause}). Check the network and {url}.")


def wait_asked(headers: Mapping[str, str]) -> str | None:
    """In seconds. Both Anthropic's SDK and OpenAI's put the finer header first."""
    milliseconds = _seconds(headers.get("retry-after-ms"))
    return headers.get("retry-after") if milliseconds is None else str(milliseconds / 1000)


def _seconds(header: str | None) -> float | None:
    try:
        seconds = float(header or "")
    except ValueError:
        return None
    return seconds if 0 <= seconds < math.inf else None
