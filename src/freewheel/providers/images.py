"""Images, in a size and a format that every API takes.

A camera's photos soon pass the limits on an image's bytes, on a request's, and on the sides of images where there are
more than twenty. The models scale them down anyway.
"""

import base64
import io
import threading

from freewheel.cache import Cache
from freewheel.log.messages import Messages
from freewheel.log.values import Block

MAX_SIDE = 2000
MAX_BYTES = 1024 * 1024
"""A smaller image isn't worth compressing again."""
MAX_PIXELS = 8000 * 8000
"""A larger one isn't decoded, since a small file could then fill the memory."""
CACHE_BYTES = 128 * 1024 * 1024

_cache = Cache(CACHE_BYTES)
"""Each step sends the same images again. The key is a hash, so that the originals aren't kept."""
_cache_lock = threading.Lock()


def with_images_fitted(messages: Messages) -> Messages:
    """The same image always gives the same bytes, so the prompt cache and thinking hold."""
    if "image" not in messages.types:
        return messages
    return Messages({**message, "content": list(map(_fitted, message["content"]))} for message in messages)


def _fitted(block: Block) -> Block:
    if block["type"] != "image" or block["source"]["type"] != "base64":
        return block
    data = block["source"]["data"]
    key = f"{len(data)}:{hash(data)}"
    with _cache_lock:
        jpeg = _cache.get(key)
    if jpeg is None:
        if (jpeg := _as_jpeg(data)) is None:
            return block
        with _cache_lock:
            _cache.put(key, jpeg)
    return {**block, "source": {"type": "base64", "media_type": "image/jpeg", "data": jpeg.decode()}}


def _as_jpeg(data: str) -> bytes | None:
    """None for an image that needs no change, or can't be read. The API is the judge of that one."""
    from PIL import Image, ImageOps

    try:
        raw = base64.b64decode(data)
        image: Image.Image = Image.open(io.BytesIO(raw), formats=["JPEG", "PNG", "GIF", "WEBP"])
        # Gemini takes no GIF, and OpenAI none that moves.
        if len(raw) <= MAX_BYTES and max(image.size) <= MAX_SIDE and image.format != "GIF":
            return None
        scale = min(MAX_SIDE / max(image.size), 1)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        image.draft(None, size)  # A JPEG can be decoded at a fraction of its size.
        if image.width * image.height > MAX_PIXELS:
            return None
        if image.mode == "I;16":
            image = image.point(lambda level: level / 256)  # Converting it would clip nearly all to white.
        image = ImageOps.exif_transpose(image.convert("RGBA").resize(size, Image.Resampling.LANCZOS))
        page, saved = Image.new("RGB", image.size, "white"), io.BytesIO()
        page.paste(image, mask=image)
        page.save(saved, "JPEG", quality=85)
    except Exception:  # Damaged files raise errors of many types.
        return None
    return base64.b64encode(saved.getvalue())
