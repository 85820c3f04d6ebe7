"""Putting the service's questions to the user, by elicitation in either era."""

import asyncio
from typing import Any

import mcp_types as types

from broker.policy.questions import Answer, Choice, Question

_KEY = "approval"
_READING_S = 1.0
_CODEX = "codex-mcp-client"

FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))


class FreshQuestions:
    """The questions that were put too recently for a person to have read and answered them.

    Under `approval_policy = "never"` Codex declines a form without showing it, in the same words as its user would.
    """

    def __init__(self) -> None:
        self._ids: list[str] = []

    def add(self, question: Question) -> None:
        self._ids.append(question.id)
        asyncio.get_running_loop().call_later(_READING_S, self._ids.remove, question.id)

    def went_unseen(self, id: str | None, client: types.InitializeRequestParams | None) -> bool:
        return id in self._ids and client is not None and client.client_info.name == _CODEX


def keeps_forms(client: types.InitializeRequestParams | None, *, modern: bool) -> bool:
    """Codex ignores a withdrawal, and the modern era has none."""
    name = client.client_info.name if client else ""
    return name == _CODEX or (modern and name == "claude-code")


def form(question: Question) -> dict[str, Any]:
    """The field is required and has no default, since some clients accept an empty form without showing it."""
    field = {
        "type": "string",
        "title": "Allow?",
        "description": "; ".join(f"{choice}: {meaning}" for choice, meaning in question.answers.items()),
        "enum": [choice.value for choice in question.choices],
    }
    return {"type": "object", "properties": {"choice": field}, "required": ["choice"]}


def choice_in(response: types.ElicitResult, *, unseen: bool) -> Choice | None:
    """None if the form was dismissed or came back empty, which is what clients that cannot show it do."""
    if response.action == "decline":
        return None if unseen else Choice.NO
    content = (response.content or {}) if response.action == "accept" else {}
    if (choice := content.get("choice")) in list(Choice):
        return Choice(str(choice))
    if isinstance(approve := content.get("approve"), bool):
        return Choice.ONCE if approve else Choice.NO
    return None


def input_required(question: Question) -> types.InputRequiredResult:
    """The modern era's question. The state needs no seal: the service binds an id to one agent, one call, one use."""
    params = types.ElicitRequestFormParams(message=question.message, requested_schema=form(question))
    return types.InputRequiredResult(
        request_state=question.id, input_requests={_KEY: types.ElicitRequest(params=params)}
    )


def returned(params: types.CallToolRequestParams, *, unseen: bool) -> tuple[bool, Answer | None]:
    """Whether a modern call comes back from being asked, and with which answer."""
    response = (params.input_responses or {}).get(_KEY)
    if params.request_state is None or not isinstance(response, types.ElicitResult):
        return False, None
    choice = choice_in(response, unseen=unseen)
    return True, None if choice is None else Answer(params.request_state, choice)
