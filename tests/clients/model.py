"""A scripted model that speaks the four clients' APIs: Messages, Responses, Gemini's and chat completions."""

import itertools
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FINISHED = "The script has ended."


@dataclass
class Step:
    """One tool call. Text for `arguments` is the JavaScript of Codex's `exec`; a function gives them late."""

    tool: str
    arguments: dict | str | Callable
    namespace: str | None = None
    id: str | None = None
    result: str | None = None


@dataclass
class Task:
    """What the model does when the user's last words are `prompt`, and the requests that it got meanwhile."""

    prompt: str
    steps: tuple[Step, ...]
    requests: list = field(default_factory=list)
    finished: bool = False


class Model:
    def __init__(self, listener):
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._tasks = {}
        self._ids = itertools.count(1)
        self._server = ThreadingHTTPServer(None, _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.model = listener, self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def task(self, *steps):
        task = Task(f"task-{len(self._tasks)}-please", steps)
        self._tasks[task.prompt] = task
        return task

    def next_step(self, request, said, results):
        """None ends the turn. A request without tools is one of a client's own, such as for a title."""
        prompts = re.findall(r"task-\d+-please", json.dumps(said))
        if not prompts or not tools_in(request):
            return None
        task = self._tasks[prompts[-1]]
        task.requests.append(request)
        for step in task.steps:
            if step.id is None:
                step.id = f"call_{next(self._ids)}"
                step.arguments = step.arguments() if callable(step.arguments) else step.arguments
                return step
            if step.result is None:
                step.result = next((json.dumps(result) for id, result in results if id.endswith(step.id)), None)
        task.finished = True
        return None

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def tools_in(request):
    """The declarations in a request of any of the APIs, by name."""
    waiting = [*request.get("tools", ()), *(item for item in request.get("input", ()) if "tools" in item)]
    found = {}
    for each in waiting:
        if "functionDeclarations" in each or "tools" in each:
            waiting += each.get("functionDeclarations") or each["tools"]
        else:
            tool = each.get("function", each)
            found[tool.get("name") or tool.get("type")] = tool
    return found


def _messages(model, request):
    blocks = [
        {"type": "text", "text": block} if isinstance(block, str) else block
        for message in request["messages"]
        if message["role"] == "user"
        for block in (message["content"] if isinstance(message["content"], list) else [message["content"]])
    ]
    results = [(block["tool_use_id"], block["content"]) for block in blocks if block["type"] == "tool_result"]
    if step := model.next_step(request, [block.get("text") for block in blocks], results):
        block = {"type": "tool_use", "id": step.id, "name": step.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": FINISHED}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{step.id if step else 0}", "role": "assistant", "model": request["model"], "content": []}
    yield {"type": "message_start", "message": {**message, "type": "message", "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if step else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(model, request):
    items = request["input"]
    results = [(item["call_id"], item["output"]) for item in items if "output" in item]
    step = model.next_step(request, [item for item in items if "content" in item], results)
    if not step:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FINISHED}]}
    elif isinstance(step.arguments, str):
        item = {"type": "custom_tool_call", "call_id": step.id, "name": step.tool, "input": step.arguments}
    else:
        item = {"type": "function_call", "call_id": step.id, "name": step.tool, "namespace": step.namespace}
        item["arguments"] = json.dumps(step.arguments)
    yield {"type": "response.created", "response": {"id": "response"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "response"}}


def _gemini(model, request):
    parts = [part for content in request["contents"] if content.get("role") == "user" for part in content["parts"]]
    results = [(reply["id"], reply["response"]) for part in parts if (reply := part.get("functionResponse"))]
    step = model.next_step(request, [part.get("text") for part in parts], results)
    part = {"functionCall": {"id": step.id, "name": step.tool, "args": step.arguments}} if step else {"text": FINISHED}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def _chat(model, request):
    messages = request["messages"]
    results = [(each["tool_call_id"], each["content"]) for each in messages if each["role"] == "tool"]
    delta = {"content": FINISHED}
    if step := model.next_step(request, [each for each in messages if each["role"] == "user"], results):
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": step.id, "type": "function", "function": function}]}
    yield {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if step else "stop"}]}


_APIS = {"/messages": _messages, "/responses": _responses, ":streamGenerateContent": _gemini, "/completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        api = next((api for ending, api in _APIS.items() if self.path.partition("?")[0].endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        events = list(api(self.server.model, json.loads(body)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
