"""Which sandbox an execution gets, and which network."""

from msgspec.structs import replace

from broker.agents.ecosystems import ecosystem_grants
from broker.agents.permissions import reaches_own_tmp
from broker.calls.call import AdmittedCall
from broker.calls.execution import Execution
from broker.egress.policy import NetworkPolicy
from broker.pool.pool import Pool
from broker.pool.supervisor import Supervisor
from broker.pool.worker import Worker
from broker.store.histories import Histories
from broker.store.home import Home
from broker.store.lasting import WorkspaceStore
from catalog.programs import name_of
from catalog.spec import Body
from protocol.grants import NO_GRANTS, GitMode, Network
from protocol.levels import Access, Level, Permission
from protocol.workspace import UNDO_STORE
from sandbox.git import repositories_of
from sandbox.plan.model import Exposure, Request, View, runs_project_code


def pool_for(execution: Execution, home: Home, supervisor: Supervisor) -> Pool:
    call, caller = execution.call, execution.caller
    if execution.is_preview:
        native, read_only, grants = call.spec.body is not Body.COMMAND, True, NO_GRANTS
        level = Level.READONLY if native else call.level
    else:
        native, read_only = call.spec.body is Body.NATIVE, call.access is Access.READ
        level, grants = call.level, call.spec.grants
    programs: tuple[str, ...] = ()
    if not native:
        if call.spec.ecosystems and not execution.is_preview:
            grants |= ecosystem_grants(caller.workspace.root)
        if level is Level.CONTAINER:
            programs = _programs_of(call)
    repositories: tuple[str, ...] = ()
    if grants.git >= GitMode.COMMIT and call.spec.git_folders and not read_only:
        repositories = repositories_of(call.spec.git_folders(call.args), call.cwd)
    project_code = not (native or read_only) and runs_project_code(call.access, grants)
    # A hook must not steer the git that started it, nor anything read a credential from another's memory.
    may_debug = not native and call.access is Access.RUN and grants.git <= GitMode.READ and not grants.has_credentials
    may_remove = call.protected if execution.is_preview else execution.approval.protected
    key = (
        execution.lane,
        level,
        grants,
        programs,
        native,
        read_only,
        repositories,
        may_debug,
        project_code,
        may_remove,
    )
    pool = caller.pools.get(key)
    if pool is None or pool.closed:
        policy, store = caller.policy, WorkspaceStore.of(home, caller.root)
        views: tuple[View, ...] = ()
        if native:
            histories, writes = Histories(home), not read_only and level is not Level.READONLY
            if writes:
                histories.register(caller.workspace)
            views = (View(UNDO_STORE, Exposure.WRITE if writes else Exposure.READ, histories.folder_of(caller.root)),)
        request = Request(
            level=level,
            workspace=caller.workspace,
            env=tuple(sorted(caller.env.items())),
            grants=grants,
            repositories=repositories,
            read_only=read_only,
            runs_commands=not native,
            may_debug=may_debug,
            may_remove=may_remove,
            programs=programs,
            pass_env=() if native else policy.pass_env,
            expose=() if native or read_only else policy.expose,
            cache_store="" if policy.host_caches else store.caches,
            runs_project_code=project_code,
            home_store=store.home_store,
            private=home.private,
            views=views,
        )
        if not (request.lasts or reaches_own_tmp(call.spec, Access.READ if read_only else call.access, level)):
            request = replace(request, workspace=caller.workspace_without_tmp())
        if request.lasts and grants.git is GitMode.COMMIT and not policy.host_caches:
            # Hooks then find in HOME what the same programs left there when they ran as commands.
            caches = tuple(path for path in grants.caches if path not in call.spec.grants.caches)
            request = replace(request, grants=replace(grants, caches=caches))
        pool = caller.pools[key] = supervisor.pool(caller.agent, execution.lane, request, caller.watch)
    return pool


def network_for(execution: Execution, worker: Worker, *, has_published: bool) -> NetworkPolicy | None:
    """None if it needs no network at all. `has_published` says whether any job of its agent answers on a port."""
    if execution.is_preview:
        return None
    caller, request = execution.caller, worker.spec.request
    policy = caller.policy
    if execution.call.access is Access.RUN:
        proxy = not policy.permissions.isdisjoint((Permission.NETWORK_HTTP, Permission.PACKAGES))
        if not (proxy or policy.forwards or has_published or worker.plan.loopback):
            return None
    elif not (proxy := request.grants.network is not Network.NONE):
        return None
    public = request.grants.hosts
    return NetworkPolicy(
        agent=caller.name,
        agent_key=caller.agent,
        call=execution.top.call.request.id,
        new_socket=worker.new_socket,
        proxy=proxy,
        named=(*policy.allow_hosts, *(host for host in worker.plan.hosts if host not in public)),
        granted=(*public, *execution.approval.hosts),
        forwards=policy.forwards,
        publish=execution.options.publish,
        env=caller.env,
        commands=request.runs_commands,
        loopback=worker.plan.loopback,
        pid=worker.launched.pid if worker.launched else 0,
    )


def _programs_of(call: AdmittedCall) -> tuple[str, ...]:
    """At `container` only the called tool's toolchain is shown. Exec's is that of the command that it names."""
    named = getattr(call.args, "command", None)
    return call.spec.programs or ((name_of(named),) if isinstance(named, str) else ())
