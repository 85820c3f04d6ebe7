"""Pull requests, issues and CI runs, through `gh` and `glab`."""

from catalog.toolset import Toolset
from protocol.levels import Access, Permission

forge = Toolset("forge", permissions=dict.fromkeys((Access.READ, Access.REMOTE), Permission.FORGE))
