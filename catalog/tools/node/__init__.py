"""JavaScript and TypeScript: node, npm, pnpm, yarn, tsc, ESLint and Prettier."""

from catalog.ecosystems import ECOSYSTEMS
from catalog.toolset import Toolset

node = Toolset(
    "node",
    markers=ECOSYSTEMS["node"].markers,
    programs=("npm",),
    install="Install Node.js and npm.",
    grants=ECOSYSTEMS["node"].grants,
    hint="Node tools use the project's node_modules/.bin by themselves.",
)
