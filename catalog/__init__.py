"""The tool spec, the argument rules, the registry and every tool."""
