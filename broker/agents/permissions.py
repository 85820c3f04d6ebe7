"""What a policy lets an agent do with a tool: the permissions that it needs, and the level at which it runs."""

from broker.policy.model import Approve, Policy
from catalog.spec import Args, Spec
from protocol.errors import Denied
from protocol.grants import Grants
from protocol.levels import Access, Level, Permission

_FOR_READS = (Level.READONLY, Level.DIR, Level.CONTAINER)
_FOR_THE_REST = (Level.DIR, Level.CONTAINER, Level.READONLY)


def check_permissions(spec: Spec, args: Args, access: Access, policy: Policy) -> None:
    if spec.needs_no_permission:
        return
    needed = spec.read_permission if access is Access.READ else spec.permission
    for permission in (needed, *spec.also_needs(args)) if spec.also_needs else (needed,):
        if permission not in policy.permissions:
            raise lacks(spec, permission)


def lacks(spec: Spec, permission: Permission) -> Denied:
    return Denied(
        f"This call of {spec.name} needs the permission `{permission}`, which this agent lacks. "
        "The user can add it to those that Info lists, and give the whole list as --permissions."
    )


def choose_level(spec: Spec, access: Access, wanted: Level | None, policy: Policy) -> Level:
    if access is Access.RUN and spec.access is Access.WRITE:
        access = Access.WRITE  # its other steps write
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
                "The user can allow it with --levels."
            )
        raise lacks(spec, Permission.FILE_WRITE)
    if level is Level.READONLY and access in (Access.WRITE, Access.REMOTE):
        if policy.levels == {Level.READONLY}:
            raise Denied(
                f"{spec.name} changes things, and this agent is `readonly`. The user can allow more with --levels."
            )
        if wanted:
            raise Denied(f"{spec.name} changes things, so it cannot run at `readonly`. Leave out `sandbox`.")
        if access is Access.WRITE:
            raise lacks(spec, Permission.FILE_WRITE)
    return level


def reaches_own_tmp(grants: Grants, level: Level, *, read_only: bool, runs_commands: bool) -> bool:
    """Whether a call may name files in the agent's lasting /tmp."""
    if level is Level.CONTAINER or (level is Level.READONLY and not read_only):
        return False
    return not (runs_commands and (grants.git or grants.has_credentials))


def needs_approval(access: Access, mode: Approve) -> bool:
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
