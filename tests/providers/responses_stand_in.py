"""A strict Responses API that stores nothing. The SDK's own types check what it takes and what it sends."""

import json
import re
from itertools import count, groupby, pairwise

from openai.types import responses
from openai.types.responses.response_input_item_param import FunctionCallOutput

from freewheel.testing import Conversation
from freewheel.testing.rules import check_request
from freewheel.testing.scripted import Frame, arguments, pieces

from .openai_stand_in import OpenAIStandIn, file_block, read_call, read_message, read_tool, require

SHAPES = {
    "message": responses.EasyInputMessageParam,
    "reasoning": responses.ResponseReasoningItemParam,
    "function_call": responses.ResponseFunctionToolCallParam,
    "function_call_output": FunctionCallOutput,
    "function": responses.FunctionToolParam,
    "input_text": responses.ResponseInputTextParam,
    "input_image": responses.ResponseInputImageParam,
    "input_file": responses.ResponseInputFileParam,
}
INCOMPLETE = {
    "max_tokens": "max_output_tokens",
    "refusal": "content_filter",
    "reasoning_deadline_exceeded": "reasoning_deadline_exceeded",
}
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 0},
    "output_tokens": 7,
    "output_tokens_details": {"reasoning_tokens": 3},
    "total_tokens": 107,
}


def kind_of(item):
    kind = item.get("type", "message")
    require(item.keys() <= SHAPES[kind].__annotations__.keys(), f"Unknown parameter in a {kind}")
    require("id" not in item, "Items are not persisted when store is false")
    return kind


class ResponsesStandIn(OpenAIStandIn):
    path = "/v1/responses"

    def read(self, body):
        known = responses.response_create_params.ResponseCreateParamsStreaming.__annotations__
        require(body.keys() <= known.keys(), "Unknown parameter")
        require(body["store"] is False, "this stand-in stores nothing")
        for item, following in pairwise([*body["input"], {"role": "user"}]):
            if kind_of(item) == "reasoning":
                require(item["encrypted_content"].startswith("sealed"), "Invalid encrypted content")
                require(role_of(following) == "assistant", "Reasoning without its following item")
        tools = body.get("tools", [])
        require(all(kind_of(tool) and tool["strict"] is False for tool in tools), "Invalid strict schema")
        request = {
            "model": body["model"],
            "max_tokens": body["max_output_tokens"],
            "system": body.get("instructions", ""),
            "tools": [read_tool({"type": tool["type"], "function": tool}) for tool in tools],
            "messages": [
                {"role": role, "content": [block for item in items for block in read_item(item)]}
                for role, items in groupby(body["input"], role_of)
            ],
        }
        check_request(request)
        return Conversation(request)

    def render(self, conversation, reply):
        numbers = count()

        def event(shape, kind, **fields):
            body = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
            shape.model_validate(body)
            return Frame(f"event: {body['type']}\ndata: {json.dumps(body)}\n\n".encode(), "delta" in fields)

        def response(status, **fields):
            return {
                **{
                    "id": "resp_1",
                    "object": "response",
                    "created_at": 0,
                    "model": conversation.body["model"],
                },
                **{"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
                **{"status": status, **fields},
            }

        blocks = reply.content()
        stop = reply.stop_reason(blocks)
        frames = [event(responses.ResponseCreatedEvent, "created", response=response("in_progress"))]
        for index, block in enumerate(blocks):
            place = {"item_id": f"item_{index}", "output_index": index}
            if block["type"] == "text":
                phase = "commentary" if stop == "tool_use" else "final_answer"
                item = {"type": "message", "role": "assistant", "content": [], "phase": phase}
                shape, kind = responses.ResponseTextDeltaEvent, "output_text.delta"
                text, whole, place = block["text"], {}, {**place, "content_index": 0, "logprobs": []}
            elif block["type"] == "tool_use":
                item = {
                    "type": "function_call",
                    "call_id": block["id"],
                    "name": block["name"],
                    "arguments": "",
                }
                shape, kind = (
                    responses.ResponseFunctionCallArgumentsDeltaEvent,
                    "function_call_arguments.delta",
                )
                text = arguments(block, stop == "max_tokens" and block is blocks[-1])
                text, whole = "" if block.get("at_once") else text, {"arguments": text}
            elif block["type"] == "thinking":
                item = {"type": "reasoning", "summary": [], "encrypted_content": "unfinished"}
                text, whole = "", {"encrypted_content": f"sealed {block['thinking']}"}
            else:
                continue
            item |= {"id": place["item_id"], "status": "in_progress"}
            done = {**item, **whole, "status": "completed"}
            frames += [
                event(
                    responses.ResponseOutputItemAddedEvent, "output_item.added", output_index=index, item=item
                ),
                *(event(shape, kind, **place, delta=piece) for piece in pieces(text)),
                event(
                    responses.ResponseOutputItemDoneEvent, "output_item.done", output_index=index, item=done
                ),
            ]
        if stop in ("end_turn", "tool_use"):
            last = event(
                responses.ResponseCompletedEvent, "completed", response=response("completed", usage=USAGE)
            )
        elif stop in INCOMPLETE:
            cut = response("incomplete", usage=USAGE, incomplete_details={"reason": INCOMPLETE[stop]})
            last = event(responses.ResponseIncompleteEvent, "incomplete", response=cut)
        else:
            # Unchecked, since the API has more codes than the SDK lists.
            failed = {
                "type": "response.failed",
                "response": response("failed", error={"code": stop, "message": "No"}),
            }
            last = Frame(f"event: response.failed\ndata: {json.dumps(failed)}\n\n".encode())
        return [*frames, last]

    def error_event(self, failure):
        body = {"type": "error", "code": failure.type, "message": failure.message, "sequence_number": 0}
        return f"event: error\ndata: {json.dumps(body)}\n\n".encode()


def role_of(item):
    return item.get("role") or ("user" if item["type"] == "function_call_output" else "assistant")


def read_item(item):
    match kind_of(item):
        case "reasoning":
            return []
        case "function_call":
            return [read_call({"id": item["call_id"], "function": item})]
        case "function_call_output":
            result = {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
            return read_message(result)["content"]
    if item["role"] == "assistant":
        return [{"type": "text", "text": item["content"]}]
    return map(read_part, item["content"])


def read_part(part):
    if kind_of(part) == "input_text":
        return {"type": "text", "text": part["text"]}
    url = part["image_url"] if part["type"] == "input_image" else part["filename"] and part["file_data"]
    return file_block(*re.fullmatch(r"data:(.+);base64,(.*)", url).groups())
