"""A strict Chat Completions API. It turns a request back into Messages form, and applies those rules too."""

import json
import re

from freewheel.testing import Conversation, Failure
from freewheel.testing.rules import check_request
from freewheel.testing.scripted import Frame, Malformed, ScriptedModel, arguments, pieces

PARAMETERS = {
    "model",
    "messages",
    "tools",
    "stream",
    "stream_options",
    "max_completion_tokens",
    "temperature",
}
FIELDS = {
    "system": {"role", "content"},
    "user": {"role", "content"},
    "assistant": {"role", "content", "tool_calls", "reasoning_content"},
    "tool": {"role", "content", "tool_call_id"},
}
FINISH = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def require(condition, message):
    if not condition:
        raise Malformed(message)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(child)


def file_block(media_type, data):
    kind = "image" if media_type.startswith("image/") else "document"
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


class OpenAIStandIn(ScriptedModel):
    context_window = 1_000_000
    path = "/v1/chat/completions"

    @property
    def env(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": self.api_key}

    def accept(self, path, headers, body):
        if path != self.path:
            raise Failure(404, "invalid_request_error", "Invalid URL")
        if headers.get(b"authorization") != f"Bearer {self.api_key}".encode():
            raise Failure(401, "invalid_request_error", "Incorrect API key provided", code="invalid_api_key")
        require(body.get("tools") != [], "tools: empty array")
        require(body["stream"], "this stand-in only streams")
        conversation = self.read(body)
        last = conversation.body["messages"][-1]
        require(last["role"] == "user", "The last message must be a user's or a tool's")
        if len(json.dumps(body)) // 4 > self.context_window:
            raise Failure(400, "invalid_request_error", "Too many tokens", code="context_length_exceeded")
        return conversation

    def read(self, body):
        require(body.keys() <= PARAMETERS, "Unrecognized request argument")
        for message in body["messages"]:
            require(message.keys() <= FIELDS[message["role"]], "Unknown parameter in a message")
        request = {
            "model": body["model"],
            "max_tokens": body["max_completion_tokens"],
            "system": "".join(m["content"] for m in body["messages"] if m["role"] == "system"),
            "tools": [read_tool(tool) for tool in body.get("tools", [])],
            "messages": [read_message(m) for m in body["messages"] if m["role"] != "system"],
        }
        check_request(request)
        return Conversation({**request, "usage": body.get("stream_options", {}).get("include_usage")})

    def render(self, conversation, reply):
        def chunk(choices, **more):
            body = {
                "object": "chat.completion.chunk",
                "model": conversation.body["model"],
                "choices": choices,
            }
            return f"data: {json.dumps({**body, **more})}\n\n".encode()

        def delta(**fields):
            return Frame(chunk([{"index": 0, "delta": fields, "finish_reason": None}]), "role" not in fields)

        blocks = reply.content()
        stop = reply.stop_reason(blocks)
        frames = [delta(role="assistant", content="")]
        for index, block in enumerate(blocks):
            if block["type"] == "text":
                frames += [delta(content=piece) for piece in pieces(block["text"])]
            elif block["type"] == "thinking":
                frames.append(delta(reasoning_content=block["thinking"]))
            elif block["type"] == "tool_use":
                place = {"index": block.get("index", index)}
                function = {"name": block["name"], "arguments": ""}
                frames.append(delta(tool_calls=[{**place, "id": block["id"], "function": function}]))
                for piece in pieces(arguments(block, stop == "max_tokens" and block is blocks[-1])):
                    frames.append(delta(tool_calls=[{**place, "function": {"arguments": piece}}]))
        frames.append(Frame(chunk([{"index": 0, "delta": {}, "finish_reason": FINISH.get(stop, stop)}])))
        if conversation.body["usage"]:
            usage = {
                "prompt_tokens": 100,
                "completion_tokens": 7,
                "prompt_tokens_details": {"cached_tokens": 60},
            }
            frames.append(Frame(chunk([], usage=usage)))
        return [*frames, Frame(b"data: [DONE]\n\n")]

    def error(self, failure):
        return {"error": {"message": failure.message, "type": failure.type, "code": failure.code}}


def read_tool(tool):
    name, schema = tool["function"]["name"], tool["function"]["parameters"]
    require(tool["type"] == "function" and NAME.fullmatch(name), "Invalid function name")
    require("properties" in schema, "object schema missing properties")
    arrays = [node for node in objects_in(schema) if node.get("type") == "array"]
    require(all("items" in array for array in arrays), "array schema missing items")
    return {"name": name, "input_schema": schema}


def read_message(message):
    content = message["content"] or []
    if message["role"] == "tool":
        failed = content.startswith("Error: ")
        result = {"content": content.removeprefix("Error: "), "is_error": failed}
        return {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": message["tool_call_id"], **result}],
        }
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    require(message.get("tool_calls") != [], "tool_calls: empty array")
    calls = [read_call(call) for call in message.get("tool_calls", [])]
    return {"role": message["role"], "content": [*map(read_part, parts), *calls]}


def read_part(part):
    if part["type"] == "text":
        return part
    url = {"image_url": lambda p: p["url"], "file": lambda p: p["filename"] and p["file_data"]}[part["type"]]
    return file_block(*re.fullmatch(r"data:(.+);base64,(.*)", url(part[part["type"]])).groups())


def read_call(call):
    function = call["function"]
    require(len(call["id"]) <= 40 and NAME.fullmatch(function["name"]), "Invalid tool call id or name")
    return {
        "type": "tool_use",
        "id": call["id"],
        "name": function["name"],
        "input": json.loads(function["arguments"]),
    }
