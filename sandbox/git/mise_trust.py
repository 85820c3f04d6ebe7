"""mise trusts a config by its folder's path, which is another in a linked worktree."""

import os
from collections.abc import Mapping

from protocol.workspace import Workspace, is_within
from sandbox.files import entries
from sandbox.git.layout import repository_at, repository_top
from sandbox.plan.layout import link_target
from sandbox.plan.model import Additions
from sandbox.plan.templates import home_of

_VARIABLE = "MISE_TRUSTED_CONFIG_PATHS"


def mise_trust(env: Mapping[str, str], workspace: Workspace) -> Additions:
    """Inside the sandbox, what the user has trusted in the main checkout is trusted in the root's worktree too."""
    top = repository_top(workspace.root)
    repository = repository_at(top, workspace) if top else None
    if not repository or repository.gitdir == repository.common:
        return Additions()
    states = env.get("XDG_STATE_HOME") or f"{home_of(env)}/.local/state"
    state = env.get("MISE_STATE_DIR") or f"{states}/mise"
    main, links = os.path.dirname(repository.common), f"{state}/trusted-configs"
    folders = (link_target(entry.path) or "" for entry in entries(links))
    trusted = [repository.top + folder.removeprefix(main) for folder in folders if is_within(folder, main)]
    variables = ((_VARIABLE, ":".join(filter(None, [env.get(_VARIABLE), *trusted]))),) if trusted else ()
    return Additions(env=variables, watched=(f"{links}/",))
