"""Keeping what an agent types at a password prompt out of the audit log.

Programs hide input in several ways, so the test is whether the terminal showed it. Until then it counts as hidden.
"""

import contextlib
from typing import Any

import msgspec

from broker.calls.call import CallRequest
from broker.store.masking import MASK
from catalog.tools.jobs import job_input
from catalog.tools.system.chain import run_chain
from protocol.outcome import Outcome
from protocol.terminal import key_sequence

LOGGED = "input_logged"
"""JobInput's fact that its input is no password."""


def possible_passwords(typed: str) -> list[str]:
    """Its first lines, but for those so short that masking them would garble other words."""
    return [line for line in map(str.strip, typed[:1000].splitlines()[:4]) if len(line) > 3]


def loggable_arguments(request: CallRequest, outcome: Outcome) -> dict[str, Any]:
    spec, arguments = request.tool.spec, request.arguments
    if spec is job_input and not (outcome.facts or {}).get(LOGGED):
        return _without_input(arguments)
    if spec is run_chain and job_input.name in str(arguments.get("steps")):
        # Each step has a line of its own, with its input if that was shown.
        steps = _decoded(arguments["steps"])
        return {
            **arguments,
            "steps": [_step(_decoded(step)) for step in (steps if isinstance(steps, list) else [steps])],
        }
    return arguments


def _step(step: Any) -> Any:
    if not isinstance(step, dict):
        return MASK
    if step.get("tool") != job_input.name:
        return step
    arguments = _decoded(step.get("args"))
    return {**step, "args": _without_input(arguments) if isinstance(arguments, dict) else MASK}


def _without_input(arguments: dict[str, Any]) -> dict[str, Any]:
    """A password can also be typed key by key, or be sent under a wrong name."""
    kept = {
        name: value if name in ("job", "pattern", "timeout_s", "close") else MASK for name, value in arguments.items()
    }
    if isinstance(keys := _decoded(arguments.get("keys")), list):
        kept["keys"] = [key if isinstance(key, str) and len(key) > 1 and key_sequence(key) else MASK for key in keys]
    return kept


def _decoded(value: Any) -> Any:
    """Some clients send lists and objects as JSON text."""
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(value)
    return value
