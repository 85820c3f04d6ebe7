"""What the daemon adds to an outcome before anybody sees it: why the sandbox was in the way, and what appeared."""

import errno
import os
import re

from broker.calls.execution import Execution, Purpose
from broker.calls.own_paths import (
    claim_copied_examples,
    claim_generated_keys,
    claim_new_repositories,
    listed,
    report_newly_hidden,
)
from broker.calls.raw_clients import hooks_not_installed, name_the_tool
from broker.pool.watch import SharedWatch
from broker.pool.worker import Worker
from broker.store.audit import AuditLog
from catalog.checkouts import about_left_behind
from catalog.confinement import relative
from protocol.grants import GitMode
from protocol.levels import Access, Level
from protocol.limits import KIB
from protocol.outcome import Outcome, Status
from protocol.text import decode
from sandbox.explain import about_placeholders, explain, hidden_files_named
from sandbox.plan.model import Exposure

_EXPLAINED_BYTES = 8 * KIB
_WANTED_A_TERMINAL = re.compile(
    r"^EOFError\b|/dev/tty\b|(?:not|n't) (?:to |from )?an? (?:terminal|tty)|terminal is required",
    re.MULTILINE | re.IGNORECASE,
)
_WANTED_TO_TRACE = re.compile(r"ptrace.*not permitted|does not work under ptrace", re.IGNORECASE)


def explain_command(execution: Execution, outcome: Outcome, worker: Worker) -> tuple[str, ...]:
    call, request, log = execution.call, worker.spec.request, execution.output.log
    notes: tuple[str, ...] = ()
    way_on: tuple[str, ...] = ()
    if outcome.status is Status.FAILED:
        tail = (decode(log.last(_EXPLAINED_BYTES)) if log else "") + (outcome.text or "")[-_EXPLAINED_BYTES:]
        notes += explain(tail, request, worker.plan, call.cwd)
        notes += name_the_tool(call, tail)
        notes += about_left_behind(tail, execution.caller.left_behind, is_command=True)
        notes += (way_on := _about_placeholders(execution, worker, tail) if request.runs_project_code else ())
        if not call.options.terminal and _WANTED_A_TERMINAL.search(tail):
            notes += (
                "It seems to have asked for input, and it had no terminal. Pass the answer as an argument or in "
                "`stdin`, or start it with a tool that takes `terminal`, such as Exec, and answer with JobInput.",
            )
        if not request.may_debug and _WANTED_TO_TRACE.search(tail):
            notes += (
                "Debuggers and LeakSanitizer need ptrace, which only tools that run project code have, such as Exec "
                "and Make. In a git hook, set ASAN_OPTIONS=detect_leaks=0.",
            )
    if call.access is Access.RUN and log:
        notes += hooks_not_installed(call, decode(log.last(_EXPLAINED_BYTES)))
    # Code that reads a hidden file, or writes to one in vain, gets no error that says so.
    if call.access is Access.RUN and execution.purpose is not Purpose.TOOL_STEP and worker.guards.hidden and not way_on:
        notes += hidden_files_named(repr(call.request.arguments)[:_EXPLAINED_BYTES], request, worker.plan, call.cwd)
    return tuple(dict.fromkeys(notes))


def _about_placeholders(execution: Execution, worker: Worker, tail: str) -> tuple[str, ...]:
    call, guards = execution.call, worker.guards
    bound = {binding.name for binding in execution.caller.policy.secrets}
    shown = {view.path for view in worker.plan.views if view.exposure is Exposure.STAND_IN} & guards.hidden
    text = repr(call.request.arguments)[:_EXPLAINED_BYTES] + tail
    stand_ins = [one for one in guards.stand_ins if one.path in shown]
    return about_placeholders(text, stand_ins, bound, execution.caller.root, call.cwd)


def explain_file_tool(execution: Execution, outcome: Outcome, worker: Worker) -> tuple[str, ...]:
    """For a file tool that passed every check of ours, and that the system still refused."""
    refused = [note for note in outcome.notes if os.strerror(errno.EACCES) in note]
    if refused:
        return explain("\n".join(refused), worker.spec.request, worker.plan, execution.call.cwd)
    return about_left_behind("\n".join(outcome.notes), execution.caller.left_behind, is_command=False)


async def report_new_protected(
    execution: Execution, worker: Worker, watch: SharedWatch, audit: AuditLog
) -> tuple[str, ...]:
    """Of what was not set aside: new hidden files and repositories, and protected links that have gone."""
    request, caller = worker.spec.request, execution.caller
    if request.read_only or request.level is Level.READONLY or (watch.is_current() and watch.guards is worker.guards):
        return ()
    await watch.catch_up()
    await claim_new_repositories(watch, worker.guards)
    if not execution.streams:  # a key that the user makes in a shell is not the agent's
        await claim_copied_examples(watch, worker.guards, execution)
        await claim_generated_keys(watch, worker.guards, execution)
    notes = tuple(report_newly_hidden(watch.guards, worker.guards, caller))
    by_git = request.grants.git >= GitMode.COMMIT
    gone = {path for path, _ in worker.guards.links} - watch.guards.protected
    new = sorted(
        path
        for path in watch.guards.new_since(worker.guards)
        if path in gone or (path.endswith("/.git") and not by_git)
    )
    if not new:
        return notes
    shown, top = [relative(path, caller.workspace.root) for path in new[:20]], execution.top.call
    audit.event("protected_path", call=top.request.id, agent=caller.author, tool=top.spec.name, paths=shown)
    if own := watch.guards.own_gitdirs.intersection(new):
        notes += (f"New repositories, which you may change and remove: {listed(own, caller)}.",)
    if others := set(new) - own - gone:
        notes += (
            f"Protected paths appeared while this call ran: {listed(others, caller)}. "
            "A repository is yours only if `git` made it here; Rm of its folder asks the user.",
        )
    if gone:
        notes += (f"Protected links were moved or removed while this call ran: {listed(gone, caller)}. Tell the user.",)
    return notes
