"""What is hidden from a caller and what is bound for it, by name alone."""

from collections import defaultdict
from typing import Any

from broker.agents.caller import Caller
from broker.store.home import Home
from broker.store.saved_versions import saved_versions
from catalog.confinement import relative
from sandbox.plan.environment import is_secret


async def describe_secrets(caller: Caller, home: Home) -> dict[str, Any]:
    await caller.catch_up()
    policy, guards, root = caller.policy, caller.watch.guards, caller.root
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for secret in caller.watch.secrets:
        names[secret.file][secret.name] = None
    files = dict.fromkeys(guards.hidden_from_agents, "an error") | {one.path: "a stand-in" for one in guards.stand_ins}
    files |= dict.fromkeys(guards.left_to_commands, "the file: it appeared while one ran")
    files |= dict.fromkeys(files.keys() & policy.expose, "the file: --expose")
    has_settings = {one.path for one in guards.stand_ins}
    variables = {name: "nothing" for name, value in caller.env.items() if is_secret(name, value)}
    variables |= dict.fromkeys(variables.keys() & policy.pass_env, "the value: --pass-env")
    variables |= {binding.name: "a placeholder" for binding in policy.secrets if caller.env.get(binding.name)}

    def sources(name: str) -> list[str]:
        found = [relative(path, root) for path in names if name in names[path]]
        return [*["the environment"] * bool(caller.env.get(name)), *found] or ["nowhere: no secret has this name"]

    return {
        "root": root,
        # In a file of no known format, what looks like a name may be part of a secret.
        "files": [
            {"path": relative(path, root), "commands_get": shown, "names": [*names.get(path, ())] * (path in has_settings)}
            for path, shown in sorted(files.items())
        ],
        "variables": [{"name": name, "commands_get": shown} for name, shown in sorted(variables.items())],
        "bound": [{"name": one.name, "host": one.host, "from": sources(one.name)} for one in policy.secrets],
        "saved": [{"path": path, "copy": copy} for path, copy in saved_versions(home, root)],
    }
