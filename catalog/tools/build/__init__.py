"""Make, CMake, Maven and ShellCheck."""

from catalog.toolset import Toolset

build = Toolset(
    "build",
    markers=("Makefile", "GNUmakefile", "makefile", "CMakeLists.txt", "pom.xml"),
    project_programs=True,
)
