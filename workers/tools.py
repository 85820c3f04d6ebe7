"""Calling a tool's body, and making an outcome of whatever it returns or raises."""

import contextlib
import errno
import importlib
import os
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from catalog import programs
from catalog.confinement import relative
from catalog.spec import Body, Command, ReadyCommand, Spec
from catalog.toolset import DECLARED
from protocol.errors import CallError, Invalid, NeedsConsent
from protocol.outcome import Outcome, Status
from protocol.text import quoted
from workers.context import CallContext

_STATUS_OF_ERRNO = {errno.EROFS: Status.DENIED, errno.ENOMEM: Status.LIMIT}


@cache
def load_tool(module: str, name: str) -> tuple[Spec, msgspec.msgpack.Decoder[Any]]:
    importlib.import_module(module)
    spec = DECLARED[name]
    return spec, msgspec.msgpack.Decoder(spec.args)


def run_tool(ctx: CallContext) -> Outcome:
    """Run the call's tool, or its preview."""
    call = ctx.call
    try:
        os.chdir(call.cwd)
    except OSError as error:
        raise Invalid(f"cwd: {quoted(call.cwd)}: {error.strerror}. Name a folder that exists.") from None
    if not call.module:
        ctx.tool = ready = msgspec.msgpack.decode(call.args, type=ReadyCommand)
        return _run_command(ready.command, None, ctx)
    spec, decoder = load_tool(call.module, call.tool)
    ctx.tool = spec
    args = decoder.decode(call.args)
    if spec.body is Body.NATIVE:
        return _run_native(spec, args, ctx)
    if call.preview:
        if spec.preview:
            return Outcome(spec.preview(args, ctx))
        return Outcome(programs.shown(spec.command(args, ctx), spec, ctx.cwd, ctx.workspace.root))
    if spec.precondition:
        spec.precondition(args, ctx)
    if spec.run_and_report and ctx.wants_summary:
        return Outcome.of(spec.run_and_report(args, spec.command(args, ctx), ctx))
    if spec.body is Body.COMMAND:
        return _run_command(spec.command(args, ctx), args, ctx)
    if spec.around:
        return Outcome.of(spec.around(lambda: Outcome.of(spec.function(args, ctx)), args, ctx))
    return Outcome.of(spec.function(args, ctx))


def _run_native(spec: Spec, args: object, ctx: CallContext) -> Outcome:
    def body() -> Outcome:
        return Outcome.of(spec.preview(args, ctx) if ctx.call.preview and spec.preview else spec.function(args, ctx))

    if not ctx.call.approved:
        with contextlib.suppress(NeedsConsent):  # it has changed nothing
            return body()
    from catalog.history.rehearsal import rehearse

    wanted = rehearse(lambda: spec.function(args, ctx), ctx)
    if ctx.call.preview:
        return replace(body(), wanted=wanted)
    if wanted and wanted != ctx.call.approved:
        raise ctx.confinement.asking_for(wanted)
    return body()


def _run_command(command: Command, args: object, ctx: CallContext) -> Outcome:
    finished = ctx.run(command.argv, program=command.program, env=command.env, stdin=command.stdin)
    summarise = ctx.tool.summarise if isinstance(ctx.tool, Spec) and ctx.wants_summary else None
    summary = summarise(args, finished, ctx) if summarise else None
    return summary if isinstance(summary, Outcome) else finished.outcome(summary, ok=command.ok)


def outcome_of(error: Exception, ctx: CallContext) -> Outcome:
    """What the agent is told of an exception that a tool raised."""
    if isinstance(error, CallError):
        return error.outcome()
    if isinstance(error, MemoryError):
        return Outcome(status=Status.LIMIT, notes=("The call ran out of memory (limits.memory_bytes). Ask for less.",))
    if isinstance(error, OSError) and error.strerror:
        name = error.filename
        where = f"{quoted(relative(os.fsdecode(name), ctx.cwd))}: " if isinstance(name, str | bytes) else ""
        status = _STATUS_OF_ERRNO.get(error.errno or 0, Status.FAILED)
        return Outcome(status=status, notes=(f"{where}{error.strerror}.",))
    import traceback

    report = "".join(traceback.format_exception(error, limit=-4))
    return Outcome(report, Status.FAILED, (f"This is a bug in Stockade's {ctx.call.tool}. Please report it.",))
