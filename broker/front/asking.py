"""Putting the service's questions to the user, by elicitation in either era."""

from typing import Any

import mcp_types as types

from broker.policy.questions import Answer, Choice, Question

_KEY = "approval"
_MEANINGS = {
    Choice.ONCE: "this call only",
    Choice.TOOL: "this tool from now on, for this agent",
    Choice.WORKSPACE: "everything that stays inside the workspace, for this agent",
    Choice.NO: "do not run it",
}

FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))


def legend(choices: tuple[Choice, ...]) -> str:
    return "; ".join(f"{choice}: {_MEANINGS[choice]}" for choice in choices)


def form(question: Question) -> dict[str, Any]:
    """The field is required and has no default, since some clients accept an empty form without showing it."""
    field = {
        "type": "string",
        "title": "Allow?",
        "description": legend(question.choices),
        "enum": [choice.value for choice in question.choices],
    }
    return {"type": "object", "properties": {"choice": field}, "required": ["choice"]}


def choice_in(response: types.ElicitResult) -> Choice | None:
    """None if the form was dismissed or came back empty, which is what clients that cannot show it do."""
    if response.action == "decline":
        return Choice.NO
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


def returned(params: types.CallToolRequestParams) -> tuple[bool, Answer | None]:
    """Whether a modern call comes back from being asked, and with which answer."""
    response = (params.input_responses or {}).get(_KEY)
    if params.request_state is None or not isinstance(response, types.ElicitResult):
        return False, None
    choice = choice_in(response)
    return True, None if choice is None else Answer(params.request_state, choice)
