"""Talk to sessions from any Python program."""

from freewheel.client.client import Client
from freewheel.client.erasure import Erasure
from freewheel.client.listing import SessionInfo
from freewheel.client.session import File, Session
from freewheel.log.answer import Turn
from freewheel.log.calls import Call
from freewheel.log.events import Event
from freewheel.log.values import Delta, Request

__all__ = ["Call", "Client", "Delta", "Erasure", "Event", "File", "Request", "Session", "SessionInfo", "Turn"]
