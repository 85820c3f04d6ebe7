"""Running allow-listed programs, and asking about the machine and the daemon."""

from catalog.toolset import Toolset

system = Toolset("system")
