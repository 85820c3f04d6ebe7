"""What is hidden from a caller and what is bound for it, by name alone."""

from typing import Any

from broker.agents.caller import Caller
from broker.store.home import Home
from broker.store.saved_versions import saved_versions
from catalog.confinement import relative
from sandbox.plan.environment import is_secret


async def describe_secrets(caller: Caller, home: Home) -> dict[str, Any]:
    await caller.catch_up()
    policy, guards, root = caller.policy, caller.watch.guards, caller.root
    files = dict.fromkeys(guards.hidden_from_agents, "an error") | {one.path: "a stand-in" for one in guards.stand_ins}
    files |= dict.fromkeys(guards.left_to_commands, "the file: it appeared while one ran")
    files |= dict.fromkeys(files.keys() & {*policy.expose, *guards.exposed_by(policy.expose)}, "the file: --expose")
    # In a file of any other format, what looks like a name may be part of a secret.
    settings = {one.path: list(dict.fromkeys(one.secret_names)) for one in guards.stand_ins}
    variables = {name: "nothing" for name, value in caller.env.items() if is_secret(name, value)}
    variables |= dict.fromkeys(variables.keys() & policy.pass_env, "the value: --pass-env")
    variables |= {binding.name: "a placeholder" for binding in policy.secrets if caller.env.get(binding.name)}

    def sources(name: str) -> list[str]:
        found = dict.fromkeys(relative(one.file, root) for one in caller.watch.secrets if one.name == name)
        return [*["the environment"] * bool(caller.env.get(name)), *found] or ["nowhere: no secret has this name"]

    return {
        "root": root,
        "files": [
            {"path": relative(path, root), "commands_get": shown, "names": settings.get(path, [])}
            for path, shown in sorted(files.items())
        ],
        "variables": [{"name": name, "commands_get": shown} for name, shown in sorted(variables.items())],
        "bound": [{"name": one.name, "host": one.host, "from": sources(one.name)} for one in policy.secrets],
        "saved": [{"path": path, "copy": copy} for path, copy in saved_versions(home, root)],
    }
