"""From a call's result to what the model reads: clipped to its budget, and safe to show."""

import time

from broker.calls.call import CallResult
from broker.calls.exchange import Reply
from broker.calls.paging import clip, paging_note
from broker.policy.settings import Settings
from broker.store.output import Log
from protocol.outcome import Fact, Outcome, Status
from protocol.text import REMARK_PREFIX, as_output, size

NO_OUTPUT = f"{REMARK_PREFIX} ok, with no output."
_MOST_REMARK_CHARACTERS = 8000
_STORED_LOGS_WORTH = 4


class Renderer:
    def __init__(self, log_folder: str, settings: Settings) -> None:
        self._log_folder = log_folder
        self._settings = settings

    def new_log(self) -> Log:
        return Log(self._log_folder, self._settings.limits.stored_output_bytes)

    def reply(self, result: CallResult, budget: int | None = None) -> Reply:
        """What is left out of the reply is kept for the Output tool."""
        request, outcome, log = result.request, result.outcome, result.log
        budget = budget or request.tool.spec.budget or self._settings.limits.result_bytes
        name, notes, text, truncated = request.id, outcome.notes, outcome.text, outcome.truncated
        masker = request.caller.secrets.masker
        if text is not None:
            if (shown := as_output(text)) is not text:
                text = masker.text(shown)  # a colour's escape may have stood inside a secret
            if log and log.size:
                self._keep(result, name, log)
                notes += (f'The full log ({size(log.size)}): Output(call="{name}").',)
            if len(text) > budget // 4 and len(data := text.encode()) > budget:
                name = f"{name}t" if log else name
                log, text = self.new_log(), None
                log.append(data)
        if text is None and log:
            text, omitted = clip(log, 0, budget)
            text = masker.text(text)
            if omitted:
                truncated = True
                self._keep(result, name, log)
                notes += (paging_note(name, omitted),)
        status = outcome.status
        facts: dict[str, Fact] = {
            "status": str(status),
            "level": str(result.level or "none"),
            "duration_ms": round((time.monotonic() - result.started) * 100_000) / 100,
            "truncated": truncated,
        }
        if outcome.exit_code is not None:
            facts["exit_code"] = outcome.exit_code
            notes = _with_exit_code(outcome, notes)
        if outcome.facts:
            facts = outcome.facts | facts
        if not notes and status is Status.OK and (text or outcome.image):
            return Reply(status, text or "", "", facts, outcome.image, outcome.data)
        return Reply(status, text or "", _remarks(status, notes), facts, outcome.image, outcome.data)

    def reply_without_output(self, result: CallResult) -> Reply:
        """For a step whose output went into a pipe."""
        outcome = result.outcome
        facts: dict[str, Fact] = {"truncated": outcome.truncated}
        remarks = _remarks(outcome.status, _with_exit_code(outcome, outcome.notes))
        return Reply(outcome.status, "", remarks, facts, outcome.image)

    def _keep(self, result: CallResult, name: str, log: Log) -> None:
        limits = self._settings.limits
        most_bytes = _STORED_LOGS_WORTH * limits.stored_output_bytes
        result.request.caller.agent.outputs.keep(name, log, most=limits.stored_outputs, most_bytes=most_bytes)


def _with_exit_code(outcome: Outcome, notes: tuple[str, ...]) -> tuple[str, ...]:
    return (f"Exit code {outcome.exit_code}.", *notes) if outcome.exit_code and outcome.status.is_error else notes


def _remarks(status: Status, notes: tuple[str, ...]) -> str:
    said = as_output("\n".join(dict.fromkeys(notes))[:_MOST_REMARK_CHARACTERS])
    if status is Status.OK:
        return f"{REMARK_PREFIX} {said}" if said else NO_OUTPUT
    return f"{REMARK_PREFIX} {status.value}: {said}" if said else f"{REMARK_PREFIX} {status.value}."
