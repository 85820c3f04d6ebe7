"""Every tool, checked at start-up, with its argument reader and its MCP description."""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from catalog import tools
from catalog.options import IGNORED, NO_OPTIONS, Options, listed_options, options_of
from catalog.rules import Listed, PassThroughRule, Scope
from catalog.shapes import Record, rules_in
from catalog.spec import Args, Body, NoArgs, Spec
from catalog.toolset import DECLARED
from protocol.errors import SpecError
from protocol.grants import GitMode, Network
from protocol.levels import Access
from protocol.limits import MIB

_MOST_ARGUMENTS = 13
_ASSUMED_HINTS = {"destructiveHint": True, "openWorldHint": True}
"""What MCP has a client assume of a tool that does not say."""
_OPTIONS = Record(Options)


class Tool:
    """A spec that has passed every check."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.record = Record(NoArgs if spec.internal else spec.args)  # no caller writes a step's arguments
        self.options = options_of(spec)
        self._not_its_own = IGNORED.union(self.options)
        if problem := _problem(spec, self.record):
            raise SpecError(f"{spec.name} {problem}.")

    def read(self, arguments: dict[str, Any], scope: Scope) -> tuple[Args, Options]:
        """Decode and check one call's arguments. Moves `scope` to the call's `cwd`."""
        options = NO_OPTIONS
        if not self._not_its_own.isdisjoint(arguments):
            options = _OPTIONS.read({key: arguments[key] for key in self.options if key in arguments}, scope)
            arguments = {key: value for key, value in arguments.items() if key not in self._not_its_own}
            scope.cwd = options.cwd or scope.cwd
        return self.record.read(arguments, scope, self.options), options

    def describe(self, *, short: bool = False) -> dict[str, Any]:
        """The MCP tool object. Options are explained once, in the server's instructions.

        The `short` form is for `tools/list`, which a model reads with every request. Its schema stays open, so what
        it leaves out is still valid.
        """
        spec = self.spec
        schema = self.record.schema()
        properties = schema["properties"]
        if short and not spec.is_custom:
            for key, field in self.record.fields.items():
                _drop_bounds(properties[key])
                if field.listed is Listed.NAME:
                    del properties[key]["description"]
                elif field.listed is Listed.NOT:
                    del properties[key]
        for name in self.options:
            if not short or name in listed_options(spec):
                properties[name] = _OPTIONS.fields[name].shape.schema()
                _drop_bounds(properties[name])
        reads = spec.access is Access.READ
        annotations = {
            "readOnlyHint": reads,
            "openWorldHint": spec.access is Access.REMOTE or (spec.grants.network is not Network.NONE),
        }
        if not reads:
            annotations["destructiveHint"] = spec.destructive
        if short:
            annotations = dict(pair for pair in annotations.items() if pair not in _ASSUMED_HINTS.items())
        return {
            "name": spec.name,
            "description": spec.description,
            "inputSchema": schema,
            "annotations": annotations,
        }


def _drop_bounds(schema: dict[str, Any]) -> None:
    for described in (schema, schema.get("items", {})):
        described.pop("minimum", None)
        described.pop("maximum", None)


def _problem(spec: Spec, record: Record) -> str | None:
    if spec.grants.has_credentials and (spec.access is Access.RUN or spec.ecosystems or spec.project_programs):
        return "runs project code, so it cannot hold credentials"
    if spec.grants.git >= GitMode.CONFIG and spec.project_programs:
        return "can write git's config, so it cannot run the project's programs"
    if spec.budget is not None and not 0 < spec.budget <= MIB:
        return "has a budget above 1 MiB"
    if (spec.summarise or spec.run_and_report) and spec.body is not Body.COMMAND:
        return "has a summary, which only a command can have"
    if spec.internal:
        return None
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]{1,39}", spec.name):
        return "needs a PascalCase name of at most 40 letters and digits"
    if not 0 < len(spec.description) <= 2000:
        return "needs a description (its docstring) of at most 2,000 characters"
    if len(record.fields) > _MOST_ARGUMENTS:
        return f"has more than {_MOST_ARGUMENTS} arguments"
    if undescribed := [key for key, field in record.fields.items() if not field.doc]:
        return f"has no Doc for: {', '.join(undescribed)}"
    if taken := {"cwd", "sandbox"}.union(options_of(spec)) & record.fields.keys():
        return f"has an argument that every tool takes: {', '.join(taken)}"
    may_run = spec.access in (Access.RUN, Access.REMOTE) or (spec.body is Body.DAEMON and spec.access_for)
    if not may_run and any(isinstance(r, PassThroughRule) for r in rules_in(record)):
        return "passes arguments through, so its access must be `run` or `remote`"
    return None


@cache
def load() -> Mapping[str, Tool]:
    """The built-in tools that callers can name, by toolset. Raises SpecError for any incomplete spec."""
    for module in pkgutil.walk_packages(tools.__path__, f"{tools.__name__}."):
        importlib.import_module(module.name)
    checked = [Tool(spec) for spec in DECLARED.values() if spec.module.startswith(tools.__name__)]
    checked.sort(key=lambda tool: (tool.spec.toolset, tool.spec.name))
    return {tool.spec.name: tool for tool in checked if not tool.spec.internal}
