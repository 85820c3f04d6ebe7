"""Go."""

from catalog.ecosystems import ECOSYSTEMS
from catalog.toolset import Toolset

go = Toolset(
    "go",
    markers=ECOSYSTEMS["go"].markers,
    programs=("go",),
    install="See https://go.dev/dl/ for how to install it.",
    grants=ECOSYSTEMS["go"].grants,
)
