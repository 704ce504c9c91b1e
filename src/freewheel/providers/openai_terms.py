"""What OpenAI's two APIs say alike."""

import json
from hashlib import sha256
from typing import Any

from freewheel.log.values import Block
from freewheel.providers.faults import ModelError, refusal
from freewheel.providers.translation import result_text

_MAX_ID = 40
_MAX_NAME = 64


def call_id(given: str) -> str:
    return given if len(given) <= _MAX_ID else sha256(given.encode()).hexdigest()[:_MAX_ID]


def function(call: Block) -> dict[str, str]:
    return {"name": call["name"][:_MAX_NAME], "arguments": json.dumps(call["input"], ensure_ascii=False)}


def output(result: Block) -> str:
    return ("Error: " if result.get("is_error") else "") + result_text(result)


def data_url(file: Block) -> str:
    return f"data:{file['source']['media_type']};base64,{file['source']['data']}"


def pdf(document: Block) -> dict[str, str]:
    return {"filename": document.get("title") or "document.pdf", "file_data": data_url(document)}


def tokens(usage: dict[str, Any], sent: str, received: str) -> dict[str, int]:
    """`sent` and `received` are the API's names for the two totals."""
    details = usage.get(f"{sent}_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    return {
        "input": (usage.get(sent) or 0) - read - written,
        "output": usage.get(received) or 0,
        "cache_read": read,
        "cache_write": written,
    }


def failure(
    message: str, kind: str | None, code: str | None, status: int | None = None, wait: str | None = None
) -> ModelError:
    """An error inside a stream has no `status`, so it gets the one that it would have outside."""
    terms = f"{kind} {code}"
    if status is None:
        if code and code.isdecimal():
            status = int(code)  # As vLLM and llama.cpp give it.
        elif "rate_limit" in terms:
            status = 429
        else:
            ours = ("invalid", "image", "policy", "context_length", "mismatch")
            status = 400 if any(word in terms for word in ours) else 500
    return refusal("OpenAI", "OPENAI_API_KEY", status, message, terms, wait)
