"""A strict Gemini API. It turns a request back into Messages form, and applies those rules too."""

import base64
import json
import re
from itertools import count, pairwise

from google.genai import types
from pydantic import ValidationError

from freewheel.testing import Conversation, Failure
from freewheel.testing.rules import check_request
from freewheel.testing.scripted import Frame, Malformed, ScriptedModel, pieces

from .openai_stand_in import file_block, objects_in, require

SHAPES = {
    "contents": types.Content,
    "tools": types.Tool,
    "systemInstruction": types.Content,
    "generationConfig": types.GenerationConfig,
}
FINISH = {"end_turn": "STOP", "tool_use": "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}


def signature(name):
    # The first bytes differ between standard and URL-safe base64.
    return base64.b64encode(b"\xfb\xff\xfe" + name.encode()).decode()


class GeminiStandIn(ScriptedModel):
    context_window = 1_000_000

    @property
    def env(self):
        return {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": self.api_key}

    def accept(self, path, headers, body):
        route = re.fullmatch(r"/v1\w*/models/([\w.-]+):streamGenerateContent", path)
        if not route:
            raise Failure(404, "NOT_FOUND", "Not found")
        if headers.get(b"x-goog-api-key") != self.api_key.encode():
            raise Failure(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")
        try:
            for name, value in body.items():
                for item in value if isinstance(value, list) else [value]:
                    SHAPES[name].model_validate_json(json.dumps(item))
        except ValidationError as error:
            raise Malformed(str(error)) from None
        roles = [content["role"] for content in body["contents"]]
        require(roles[-1] == "user" and all(a != b for a, b in pairwise(roles)), "Roles must alternate")
        request = {
            "model": route[1],
            "max_tokens": body["generationConfig"]["maxOutputTokens"],
            "system": "".join(part["text"] for part in body.get("systemInstruction", {"parts": []})["parts"]),
            "tools": [read_tool(d) for tool in body.get("tools", []) for d in tool["functionDeclarations"]],
            "messages": list(read_contents(body["contents"])),
        }
        check_request(request)
        if len(json.dumps(body)) // 4 > self.context_window:
            message = "The input token count exceeds the maximum number of tokens allowed."
            raise Failure(400, "INVALID_ARGUMENT", message)
        return Conversation(request)

    def render(self, conversation, reply):
        def chunk(part, **more):
            body = {
                "candidates": [{"content": {"role": "model", "parts": [part]}, **more}],
                "modelVersion": conversation.body["model"],
                "usageMetadata": {
                    "promptTokenCount": 100,
                    "cachedContentTokenCount": 60,
                    "candidatesTokenCount": 4,
                    "thoughtsTokenCount": 3,
                },
            }
            return Frame(f"data: {json.dumps(body)}\r\n\r\n".encode(), not more)

        blocks = reply.content()
        stop = reply.stop_reason(blocks)
        frames, signed = [], False
        for block in blocks:
            if block["type"] == "text":
                frames += [chunk({"text": piece}) for piece in pieces(block["text"])]
            elif block["type"] == "thinking":
                frames.append(chunk({"text": block["thinking"], "thought": True}))
            elif block["type"] == "tool_use":
                # Only the first of parallel calls is signed. Older models give no ids.
                named = {} if block["id"].startswith("toolu_") else {"id": block["id"]}
                seal = {} if signed else {"thoughtSignature": signature("call")}
                frames.append(
                    chunk({"functionCall": {"name": block["name"], "args": block["input"], **named}, **seal})
                )
                signed = True
        seal = {} if signed else {"thoughtSignature": signature("text")}
        return [*frames, chunk({"text": "", **seal}, finishReason=FINISH.get(stop, stop))]

    def error(self, failure):
        wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{failure.retry_after}s"}
        details = [wait] if failure.retry_after else []
        if failure.code:
            violations = [{"quotaId": failure.code}]
            details.append({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations})
        return {
            "error": {
                "code": failure.status,
                "message": failure.message,
                "status": failure.type,
                "details": details,
            }
        }


def read_tool(declaration):
    schema = declaration["parametersJsonSchema"]
    require(re.fullmatch(r"[a-zA-Z_][\w.:-]{0,127}", declaration["name"]), "Invalid function name")
    require(all(len(node) == 1 for node in objects_in(schema) if "$ref" in node), "$ref must stand alone")
    return {"name": declaration["name"], "input_schema": schema}


def read_contents(contents):
    numbers, waiting = count(), []
    for content in contents:
        blocks = []
        for part in content["parts"]:
            if call := part.get("functionCall"):
                accepted = (signature("call"), "skip_thought_signature_validator")
                require(waiting or part.get("thoughtSignature") in accepted, "Missing a thought_signature")
                blocks.append(
                    {
                        "type": "tool_use",
                        "id": f"c{next(numbers)}",
                        "name": call["name"],
                        "input": call["args"],
                    }
                )
                waiting.append((call, blocks[-1]["id"]))
            elif answer := part.get("functionResponse"):
                require(waiting, "A function response must follow a function call")
                call, number = waiting.pop(0)
                require(
                    (answer["name"], answer.get("id")) == (call["name"], call.get("id")),
                    "Mismatched response",
                )
                ((key, text),) = answer["response"].items()
                blocks.append(
                    {
                        "type": "tool_result",
                        "tool_use_id": number,
                        "content": text,
                        "is_error": key == "error",
                    }
                )
            elif data := part.get("inlineData"):
                blocks.append(file_block(data["mimeType"], data["data"]))
            elif not part.get("thought"):
                blocks.append({"type": "text", "text": part["text"]})
        yield {"role": {"user": "user", "model": "assistant"}[content["role"]], "content": blocks}
