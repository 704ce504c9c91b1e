"""A few rules that play the model when there is no API key. With a key, this file isn't used.

Like a model, the rules know only the conversation: every price, time and bike comes from a tool's result.
"""

import json
import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from typing import Any

from freewheel.testing import Conversation, call

ABILITIES = (
    "I'm the offline model, and know only a few things. I can quote a repair ("
    '"how much is a brake bleed?"), save a bike ("I ride a Surly Disc Trucker, call it the commuter"), '
    'book ("book a full overhaul Tuesday at 10"), cancel, check back with you later, or get you a person. '
    'To try any other tool, type its name and its arguments, as in `lookup_service {"query": "flat"}`.'
)
STILL_OPEN = "The request is still open. Only an answer to the request itself counts, not a message."
REPAIRS = (
    r"\b(?:hydraulic|brak\w+|bleed\w*|spongy|squishy|flats?|punctures?|t[iy]res?|tubes?|wheels?|truing|wobbl\w+|"
    r"spokes?|drivetrain|chain|cassette|clean\w*|basic|tune|tuneup|shifting|gears?|derailleur|suspension|forks?|"
    r"full|overhaul|rebuild)\b"
)
MAKES = "surly|trek|giant|specialized|cannondale|brompton|bianchi|canyon|kona|salsa|raleigh|marin|santa cruz"
BIKE = (
    rf"\b((?i:{MAKES})|(?<=[Ii]t's a )[A-Z]\w+|(?<=ride a )[A-Z]\w+) "
    r"(.+?)(?=[,;!?]|\.(?: |$)| (?:with|and|as|I|that|call\w*|\d+c)\b|$)"
)
LABELS = (
    r"\b(?:call(?:ed)?|name[d]?|label(?:led)?|as)(?: it| her| him)? [\"']?([^\"',.!]+)",
    r"\b((?:my|the) [\w ]+?)(?: is|'s) an? ",
)
WEEKDAYS = (
    "mon(day)?",
    "tue(s|sday)?",
    "wed(nesday)?",
    "thu(rs|rsday)?",
    "fri(day)?",
    "sat(urday)?",
    "sun(day)?",
)


class Interrupt(Exception):
    """Ends a rule early, with a tool call or with what to say."""


class Turn:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.text = " ".join(
            conversation.user_text.translate({0x2019: "'", 0x201C: '"', 0x201D: '"'}).split()
        )
        self.words = " " + re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?|[,.?!]", "", self.text.lower()) + " "

    def find(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text, re.IGNORECASE)

    def use(self, tool: str, /, **arguments: Any) -> Any:
        """The tool's result. With none yet, call the tool: the rule runs again on the next request."""
        for result in self.conversation.turn_results:
            if result.name == tool:
                if result.is_error:
                    raise Interrupt(f"That didn't work. {result.content}")
                if isinstance(result.json, dict) and result.json.get("status") == "pending":
                    raise Interrupt(waiting(result.json))
                return result.content if result.json is None else result.json
        if tool not in self.conversation.tools:
            raise Interrupt(f"I'd need the {tool} tool for that, and don't have it.")
        raise Interrupt(call(tool, **{name: value for name, value in arguments.items() if value is not None}))

    def earlier(self, role: str, pattern: str) -> re.Match[str] | None:
        """The latest match in what the assistant said, or in what the user and the session did."""
        found = (re.search(pattern, text) for text in texts(reversed(self.conversation.messages), role))
        return next(filter(None, found), None)

    def just_said(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, next(texts(reversed(self.conversation.messages), "assistant"), ""))

    def repair(self) -> str | None:
        return " ".join(re.findall(REPAIRS, self.text.lower())) or None

    def day(self) -> date | None:
        told = self.earlier("user", r'^<session-event>.*"today": ?"[^"]*?(\d{4}-\d\d-\d\d)')
        today = date.fromisoformat(told[1]) if told else date.today()
        if self.find(r"\d"):
            for day in (today + timedelta(ahead) for ahead in range(366)):
                spelt = (f"{day}", f"{day.day} {day:%b}", f"{day:%b} {day.day} ", f"{day:%B} {day.day} ")
                if any(f" {each}".lower() in self.words for each in spelt):
                    return day
        for ahead in range(1, 8):
            day = today + timedelta(ahead)
            if self.find(rf"\b{WEEKDAYS[day.weekday()]}\b") or (ahead == 1 and self.find("tomorrow")):
                return day
        return today if self.find(r"\btoday\b") else None

    def clock(self) -> str | None:
        said = self.find(r"(?:\bat |^|\b(?=\d\d?(?::\d\d| ?[ap]m)))(\d\d?)(?::(\d\d))? ?([ap]m)?\b")
        if not said:
            return "12:00" if self.find(r"\bnoon\b") else None
        hour, half = int(said[1]), (said[3] or "").lower()
        afternoon = hour < 12 and (half == "pm" or (not half and hour < 8))
        return f"{hour + 12 * afternoon:02}:{said[2] or '00'}"


def texts(messages: Iterator[dict[str, Any]], role: str) -> Iterator[str]:
    for message in messages:
        if message["role"] == role:
            content = message["content"]
            yield from [content] if isinstance(content, str) else [b["text"] for b in content if "text" in b]


def waiting(request: dict[str, Any]) -> str:
    if "summary" not in request:
        return STILL_OPEN
    who = "A colleague has" if request["waiting_for"] == "staff" else "You have"
    return f"{who} to approve this first: {request['summary']}."


def hand_off(turn: Turn) -> str:
    turn.use("hand_off", reason="The customer asked for a person.")
    return "I've asked a colleague to take over. They'll reply here."


def follow_up(turn: Turn) -> str:
    note = turn.text[:200]
    if wait := turn.find(r"\bin (\d{1,4}|an?) (second|minute|hour|day|week)s?"):
        span = timedelta(**{f"{wait[2].lower()}s": int(wait[1]) if wait[1].isdigit() else 1})
        turn.use("follow_up", action="set", minutes=span / timedelta(minutes=1), note=note)
        return f"I'll check back with you {wait[0]}."
    if day := turn.day():
        turn.use("follow_up", action="set", at=f"{day}T{turn.clock() or '09:00'}", note=note)
        return f"I'll check back with you on {day:%A}."
    return 'Tell me when, as in "check with me on Friday" or "remind me in 10 minutes".'


def cancel(turn: Turn) -> str:
    number = turn.find(r"(?:#|\bbooking |\bnumber )(\d+)") or turn.earlier("assistant", r"\(booking #(\d+)")
    if not number:
        return 'Which one? Give me its number, as in "cancel booking 3".'
    refund = turn.find("refund|money back") and not turn.find(r"\b(no|without|don't)\b.*refund")
    return confirm(turn.use("cancel_booking", booking_id=int(number[1]), refund=bool(refund)))


def confirm(booking: dict[str, Any]) -> str:
    return f"{booking['status'].capitalize()}: {booking['summary']} (booking #{booking['booking_id']})."


def remember(turn: Turn) -> str:
    bike, size = re.search(BIKE, turn.text), turn.find(r'\b(\d{3}[bc]\b|\d\d(\.\d)?("| ?inch))')
    assert bike
    make = bike[1].title()
    label = next((found[1] for found in map(turn.find, LABELS) if found), f"the {make}").strip()
    label = re.sub("(?i)^my ", "the ", label)
    garage = turn.use("remember_bike", label=label, make=make, model=bike[2], wheel_size=size and size[1])
    return f"Saved. On file: {listed(garage['bikes'])}."


def listed(bikes: dict[str, Any]) -> str:
    return ", ".join(f"{label} ({bike['make']} {bike['model']})" for label, bike in bikes.items())


def recall(turn: Turn) -> str:
    bikes = turn.use("recall_bikes")["bikes"]
    return f"On file: {listed(bikes)}." if bikes else "I have no bike on file for you yet. What do you ride?"


def bike_meant(turn: Turn) -> dict[str, Any]:
    """The saved bike that the customer refers to, under its label. Empty if there is none."""
    if not turn.find(r"\b(the|my) [\w ]+?('s| again| is| has| needs| feels)\b|\b(on|for|book) (the|my) "):
        return {}
    for label, bike in turn.use("recall_bikes")["bikes"].items():
        if turn.find(rf"\b({re.escape(label.removeprefix('the '))}|{re.escape(bike['make'])})\b"):
            return {label: bike}
    return {}


def quote(turn: Turn) -> str:
    bike = bike_meant(turn)
    match turn.use("lookup_service", query=turn.repair()):
        case []:
            return "I can't find that on our price list. Ask me what we offer."
        case [service]:
            opening = f"For {listed(bike)}, I'd suggest a" if bike else "That's a"
            return (
                f"{opening} {service['name']}: {service['price']}, about {service['minutes']} minutes. "
                f"{service['description']} Shall I look for an opening?"
            )
        case services:
            lines = (f"- {each['name']}: {each['price']}, {each['minutes']} minutes" for each in services)
            return "\n".join(["Here's what we offer:", "", *lines])


def book(turn: Turn) -> str:
    discussed = turn.earlier("assistant", r"(?:suggest a|That's a|time for a) ([A-Z][\w -]+?)(?::| on )")
    query = turn.repair() or (discussed and discussed[1])
    if not query:
        return "Which repair would you like to book?"
    bike, services = bike_meant(turn), turn.use("lookup_service", query=query)
    if len(services) != 1:
        names = " or ".join(service["name"] for service in services) or "another"
        return f"Which repair would you like to book: {names}?"
    offered = turn.just_said(r"time for a .* \((\d{4}-\d\d-\d\d)\): (\d\d:\d\d)")
    day = turn.day() or (offered and offered[1])
    free = turn.use("check_availability", service_id=services[0]["id"], day=day and str(day))
    if not free:
        return "The diary is full, I'm afraid."
    earliest = turn.find(r"\b(first|earliest|soonest)\b")
    clock = turn.clock()
    if not clock and offered and not turn.day() and (earliest or turn.find(YES)):
        clock = offered[2]
    picked = [
        each for each in free if clock and each["start"].startswith(f"{day or free[0]['start'][:10]}T{clock}")
    ]
    if earliest and not clock:
        picked = free
    if picked and not turn.find(r"^(is|are|do|any\w*|what|when)\b"):
        start, label = picked[0]["start"], next(iter(bike), None)
        return confirm(turn.use("book_repair", service_id=services[0]["id"], start=start, bike=label))
    free = picked or free
    first, times = datetime.fromisoformat(free[0]["start"]), ", ".join(each["when"][-5:] for each in free[:6])
    sorry = "That time isn't free. " * bool(clock and not picked)
    offer = f"There's time for a {services[0]['name']} on {first:%A} ({first.date()}): {times}."
    return f"{sorry}{offer} Which suits you?"


def perks(turn: Turn) -> str:
    return f"This is what applies to your account:\n\n{turn.use('load_skill', name='playbook')}"


def named_tool(turn: Turn) -> str:
    """So that a tool which you have just added can be tried with no rule of its own."""
    name, _, arguments = turn.text.partition(" ")
    try:
        result = turn.use(name, **json.loads(arguments or "{}"))
    except (ValueError, TypeError):
        return f"Write the arguments of `{name}` as a JSON object."
    return f"`{name}` gave: {json.dumps(result, ensure_ascii=False)}"


def agree(turn: Turn) -> str:
    if turn.just_said("to approve this first|still open"):
        return STILL_OPEN
    return book(turn) if turn.find(YES) and turn.just_said("an opening|Which suits") else "Nothing new here."


YES = r"^(yes|yeah|yep|sure|ok(ay)?|please( do)?|go ahead|sounds good|do it|book it)\b"
RULES: list[tuple[str, Callable[[Turn], str]]] = [
    (r"(?i)\b(human|person|manager)\b|\b(talk|speak) (to|with)\b", hand_off),
    (r"(?i)\bcheck (in|back|with me|on me)\b|\bremind me\b|\bfollow[ -]?up\b", follow_up),
    (r"(?i)\b(cancel|refund|money back)", cancel),
    (r"(?i)\b(member(ship)?|perks?|discounts?|pro|trade)\b", perks),
    (r"(?i)\b(book|schedule|appointment|openings?|slots?|availab\w+|come in|fit me in)\b", book),
    (
        rf"^(?!.*(?i:how much|\bcost|\bprice|\bneeds))(?=.*{BIKE})(?i:.*\b(an?|call|save|remember|ride)\b)",
        remember,
    ),
    (r"(?i)\b(what|which|my) bikes\b|\b(what|which) bike\b|on file|\bgarage\b", recall),
    (r"(?i)how much|\b(prices?|costs?)\b", quote),
    (r"(?i)\d(:\d\d| ?[ap]m)|\bat \d|^\d\d?\W*$|\b(noon|first one|earliest|tomorrow)\b", book),
    (r"(?i)^(how about |what about |on )?(mon|tues|wednes|thurs|fri|satur|sun)day", book),
    (rf"(?i){REPAIRS}|\b(services|offer)\b", quote),
    (rf"(?i){YES}|\b(news|update|approved?)\b", agree),
    (r"(?i)^(thanks|thank you|cheers|no\b|bye)", lambda turn: "Any time. Ride safe!"),
]


def announce(event: dict[str, Any]) -> str | None:
    match event:
        case {"type": "call_result", "status": "pending"}:
            return waiting(event)
        case {"type": "call_result", "output": {"booking_id": _} as booking}:
            return confirm(booking)
        case {"type": "call_result", "output": _}:
            return f"{event['tool']} went through."
        case {"type": "call_result"}:
            return f"That didn't go ahead. {event.get('error') or ''}".strip()
        case {"type": "event", "name": "repair_finished"}:
            return "Good news from the workshop: your bike is ready to collect."
        case {"type": "event", "name": name}:
            return f"There's an update from the shop: {name}."
        case {"type": "follow_up"}:
            return "I'm checking back, as you asked. How is the bike?"
    return None


def respond(conversation: Conversation) -> Any:
    if not conversation.tools:
        return "The customer has been talking to the bike shop. Their saved bikes are in recall_bikes."
    news = [f"{line}\n\n" for line in map(announce, conversation.events) if line]
    if not conversation.spoke and not conversation.results:
        return "".join(news).strip() or "Is there anything else that I can do for you?"
    turn = Turn(conversation)
    rule = next((rule for pattern, rule in RULES if re.search(pattern, turn.text)), lambda turn: ABILITIES)
    if (named := turn.find(r"^([\w-]+)( \{|$)")) and named[1] in conversation.tools:
        rule = named_tool
    try:
        return [*news, rule(turn)]
    except Interrupt as early:
        return [*news, early.args[0]]
