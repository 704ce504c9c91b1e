"""The web console: chat, the staff desk and the debugger, rendered on the server."""

from fastapi import APIRouter

from freewheel.web.console import chat, debugging, lists, pages

router = APIRouter(include_in_schema=False)
for _views in (pages, lists, chat, debugging):
    router.include_router(_views.router)
router.include_router(pages.unknown)
