"""The answers of Info, ToolSearch and Output."""

from collections import defaultdict
from typing import TYPE_CHECKING

import msgspec

from broker.agents import listing
from broker.agents.agent import Agent, Caller
from broker.agents.ecosystems import ecosystem_grants
from broker.calls.render import page
from broker.store.search import compile_pattern, matching_lines
from catalog import programs
from catalog.confinement import relative
from protocol.errors import Invalid
from protocol.outcome import Outcome
from protocol.text import quoted, size
from protocol.workspace import PROTECTED_NAMES

if TYPE_CHECKING:
    from broker.calls.desk import Desk


def info(caller: Caller, desk: "Desk") -> Outcome:
    policy, workspace, limits = caller.policy, caller.workspace, desk.settings.limits
    tools = listing.usable(caller, desk.tools())
    folders = [*programs.project_path(policy.root, policy.root), *caller.env.get("PATH", "").split(":")]
    found = {programs.find(tool.spec.programs, folders) for tool in tools}
    rows = {
        "agent": [caller.name],
        "root": [workspace.root],
        "read-only roots": workspace.read_roots,
        "more writable roots": workspace.write_roots,
        "scratch folder (lasts between calls; /tmp and HOME do not)": [workspace.scratch],
        "levels": sorted(policy.levels),
        "permissions": sorted(policy.permissions),
        "approval": [policy.approve],
        "Exec's commands": sorted(policy.allow_commands),
        "allowed hosts": policy.allow_hosts,
        "registries": ecosystem_grants(policy.root).hosts,
        "forwarded ports": list(map(str, policy.forwards)),
        "protected names": sorted(PROTECTED_NAMES),
        "hidden files": sorted(relative(path, policy.root) for path in caller.watch.guards.hidden)[:20],
        "toolsets": sorted({tool.spec.toolset for tool in tools}),
        "toolchains": sorted(relative(path, policy.root) for path in found if path),
        "limits": [
            f"{limits.timeout_s:g} s a call ({limits.long_timeout_s:g} s for runs and installs)",
            f"a job after {limits.promote_after_s:g} s",
            f"{limits.jobs_per_agent} jobs",
            f"{size(limits.memory_bytes)} of memory and {limits.processes} processes a call",
            f"{size(limits.result_bytes)} a result",
            f"{size(limits.write_bytes)} a write",
        ],
    }
    return Outcome("\n".join(f"{name}: {', '.join(values)}" for name, values in rows.items() if values))


def search_tools(caller: Caller, desk: "Desk", query: str, limit: int) -> Outcome:
    tools = listing.usable(caller, desk.tools())
    found = listing.search(tools, query)
    if not found:
        names = defaultdict(list)
        for tool in tools:
            names[tool.spec.toolset].append(tool.spec.name)
        note = f"No tool that you can use matches {quoted(query)}. " if query else ""
        text = "\n".join(f"{toolset}: {', '.join(members)}" for toolset, members in names.items())
        return Outcome(text, notes=(f"{note}Search for a name to get its schema.",))
    lines = []
    for tool in found[:limit]:
        described = tool.describe()
        del described["annotations"]
        lines.append(msgspec.json.encode(described).decode())
    notes = ['Call a tool that is not listed through RunChain: steps=[{"tool": NAME, "args": {...}}].']
    if others := [tool.spec.name for tool in found[limit : limit + 20]]:
        notes.append(f"Also: {', '.join(others)}.")
    return Outcome("\n".join(lines), notes=tuple(notes))


async def output(agent: Agent, name: str, offset: int, budget: int, pattern: str | None) -> Outcome:
    log = agent.jobs[name].log if name in agent.jobs else agent.outputs.get(name)
    if log is None:
        if name in agent.jobs:
            return Outcome("")
        raise Invalid(f"No output is stored for {quoted(name)}; only your latest calls' is kept. Repeat the call.")
    start = max(0, log.size + offset) if offset < 0 else min(offset, log.size)
    notes = []
    if log.gap and (pattern or start in log.gap):
        notes.append(f"Bytes {log.gap.start:,} to {log.gap.stop:,} were not stored (limits.stored_output_bytes).")
    start = log.skip_gap(start)
    if pattern:
        lines: list[str] = []
        resume = log.size
        async for position, line in matching_lines(log, compile_pattern(pattern), start):
            budget -= len(line.encode()) + 12
            if budget < 0 and lines:
                resume = position
                break
            lines.append(f"{position}:{line}")
        text = "\n".join(lines)
        notes.append("Each line starts with its offset." if lines else "No line matches.")
    else:
        if offset < 0 and start:  # it may fall inside a character
            start += len(first := log.read(start, 3)) - len(first.lstrip(bytes(range(0x80, 0xC0))))
        text, resume = page(log, start, budget)
    if resume < log.size:
        notes.append(f'More follows, of {log.size:,} bytes in all: Output(call="{name}", offset={resume}).')
    return Outcome(text, notes=tuple(notes), truncated=resume < log.size, facts={"next_offset": resume})
