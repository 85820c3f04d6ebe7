"""Whether a call may run, and at which level. Every lane, transport and chain step comes through here."""

from broker.calls.call import Call
from broker.policy.model import Approve, Policy
from broker.pool.pool import Lane
from catalog.options import require_inert
from catalog.rules import CommandNameRule, Scope
from catalog.shapes import rules_in
from catalog.spec import Spec
from protocol.errors import CallError, Denied, Invalid
from protocol.levels import Access, Level, Permission
from protocol.limits import Limits

_FOR_READS = (Level.READONLY, Level.DIR, Level.CONTAINER)
_FOR_THE_REST = (Level.DIR, Level.CONTAINER, Level.READONLY)


def admit(call: Call, limits: Limits) -> None:
    caller, spec = call.caller, call.spec
    if caller.refusal:
        raise Denied(caller.refusal)
    policy = caller.policy
    if spec.permission not in policy.permissions and not (spec.access_for or spec.needs_no_permission):
        raise _lacks(spec, spec.permission)
    assert call.tool
    scope = Scope(caller.confinement, policy.root, policy.allow_commands, limits)
    call.args, call.options = call.tool.read(call.arguments, scope)
    call.cwd, call.writes, call.hosts = scope.cwd, scope.writes, scope.hosts
    call.access = spec.access_for(call.args) if spec.access_for else spec.access
    _check_permissions(call, policy)
    options = call.options
    call.level = choose_level(spec, call.access, options.sandbox, policy)
    if options.envs and spec.grants.has_credentials:
        require_inert(options.envs, "holds credentials")
    if options.envs and call.access is Access.READ:
        require_inert(options.envs, "only reads, and a variable could make it run code")
    if options.publish and Permission.NETWORK_HTTP not in policy.permissions:
        raise _lacks(spec, Permission.NETWORK_HTTP)
    if options.background and (call.pipe or call.piped):
        raise Invalid("A step in a pipe cannot run in the background. Leave out one of the two.")
    if options.timeout_s or not options.background:
        call.timeout_s = options.timeout_s or (limits.long_timeout_s if spec.slow else limits.timeout_s)


def _check_permissions(call: Call, policy: Policy) -> None:
    spec = call.spec
    if spec.needs_no_permission:
        return
    needed = spec.read_permission if call.access is Access.READ else spec.permission
    for permission in (needed, *spec.also_needs(call.args)) if spec.also_needs else (needed,):
        if permission not in policy.permissions:
            raise _lacks(spec, permission)


def _lacks(spec: Spec, permission: Permission) -> Denied:
    return Denied(
        f"This call of {spec.name} needs the permission `{permission}`, which this agent lacks. "
        "The operator can grant it with --permissions."
    )


def choose_level(spec: Spec, access: Access, wanted: Level | None, policy: Policy) -> Level:
    usable = policy.levels
    may_write = Permission.FILE_WRITE in policy.permissions
    if not may_write and (access is not Access.READ or spec.starts_commands):
        usable = usable & {Level.READONLY}
    for level in (wanted,) if wanted else _FOR_READS if access is Access.READ else _FOR_THE_REST:
        if level in usable:
            break
    else:
        if wanted and wanted not in policy.levels:
            raise Denied(
                f"This agent may not use the `{wanted}` sandbox, only: {', '.join(sorted(policy.levels))}. "
                "The operator can allow it with --levels."
            )
        raise _lacks(spec, Permission.FILE_WRITE)
    if level is Level.READONLY and access in (Access.WRITE, Access.REMOTE):
        if policy.levels == {Level.READONLY}:
            raise Denied(
                f"{spec.name} changes things, and this agent is `readonly`. The operator can allow more with --levels."
            )
        if wanted:
            raise Denied(f"{spec.name} changes things, so it cannot run at `readonly`. Leave out `sandbox`.")
        if access is Access.WRITE:
            raise _lacks(spec, Permission.FILE_WRITE)
    return level


def needs_a_yes(access: Access, mode: Approve) -> bool:
    if access is Access.READ or mode is Approve.ALL:
        return False
    return access is Access.REMOTE or mode is Approve.ASK


def is_permitted(spec: Spec, policy: Policy) -> bool:
    """Whether the tool is of any use to an agent. A dry run alone is not."""
    if spec.needs_no_permission:
        return True
    reads_too = spec.access is Access.REMOTE and spec.access_for
    if reads_too and spec.read_permission in policy.permissions and spec.read_permission is not Permission.FILE_READ:
        return True
    try:
        choose_level(spec, spec.access, None, policy)
    except Denied:
        return False
    return spec.permission in policy.permissions


def still_allowed(call: Call, before: Policy) -> bool:
    """Whether a running call may go on under its caller's new policy."""
    policy = call.caller.policy
    if policy.root != before.root or (before.host_caches and not policy.host_caches):
        return False
    # A sandbox that is already built cannot be narrowed.
    for name in ("read_roots", "write_roots", "expose", "pass_env", "allow_hosts", "forwards"):
        if not set(getattr(before, name)) <= set(getattr(policy, name)):
            return False
    if Permission.NETWORK_HTTP in before.permissions - policy.permissions and call.lane is Lane.RUN:
        return False
    removed = set(before.allow_commands) - set(policy.allow_commands)
    for part in [step for step in call.chain if not step.refusal] if call.chain else [call]:
        names_commands = part.tool and any(isinstance(rule, CommandNameRule) for rule in rules_in(part.tool.record))
        if names_commands and any(isinstance(value, str) and value in removed for value in part.arguments.values()):
            return False
        try:
            _check_permissions(part, policy)
            choose_level(part.spec, part.access, part.level, policy)
        except CallError:
            return False
    return True
