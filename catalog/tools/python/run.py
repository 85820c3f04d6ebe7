import os
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace

from catalog.context import Context
from catalog.reports import pytest as pytest_report
from catalog.reports.report import answer, answer_with
from catalog.reports.running import decoded, read_report, report_folder, reporter_source, run
from catalog.rules import Between, Content, Doc, Grammar, Obvious, PassThrough, PathRule, ReadPath, Scope, Text
from catalog.spec import Args, Command
from catalog.tools.python import python
from catalog.tools.python.environments import find_venv, interpreter, note_other_environment
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome

Module = Grammar("a module's name, such as `http.server`", r"\w[\w-]*(?:\.[\w-]+)*")

_PLUGIN = "stockade_report"
_WANT_THE_LOG = ("-s", "-v", "-r", "--capture", "--verbose", "--co", "--fixtures", "--setup-", "--log-cli")


class PythonRunArgs(Args, frozen=True):
    script: Annotated[str | None, ReadPath, Obvious("File to run.")] = None
    module: Annotated[str | None, Module, Obvious("Module to run, as with -m.")] = None
    code: Annotated[str | None, Text, Obvious("Source to run, as with -c.")] = None
    args: Annotated[tuple[str, ...], PassThrough, Obvious("Its arguments.")] = ()
    stdin: Annotated[str | None, Content, Obvious("Its standard input.")] = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.script, self.module, self.code))) != 1:
            raise Invalid("Give exactly one of `script`, `module` and `code`.")


@python.command(access=Access.RUN, everyday=True)
def python_run(args: PythonRunArgs, ctx: Context) -> Command:
    """Run one of a script, a module or code, with the project's .venv if it has one."""
    what = [args.script] if args.script else ["-m", args.module] if args.module else ["-c", args.code or ""]
    stdin = None if args.stdin is None else args.stdin.encode()
    note_other_environment(ctx, program := interpreter(ctx))
    return Command([*what, *args.args], program=program, stdin=stdin)


class TestIdRule(PathRule):
    """A path, which may go on as `::Class::test[case]`."""

    def check(self, value: str, scope: Scope) -> str:
        path, separator, test = value.partition("::")
        return super().check(path, scope) + separator + Text.check(test, scope)


class PytestArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], TestIdRule(writes=False, follow=True), Doc("Files, folders or file::test.")] = ()
    keyword: Annotated[str | None, Text, Doc("As with -k.")] = None
    marker: Annotated[str | None, Text, Obvious("Marker expression, as with -m.")] = None
    max_failures: Annotated[int | None, Between(1, 10_000), Obvious("Stop after this many.")] = None
    args: Annotated[tuple[str, ...], PassThrough, Doc("More options, such as --lf or -s.")] = ()


def _run_with_plugin(args: PytestArgs, command: Command, ctx: Context) -> Outcome:
    with_log = any(option.startswith(_WANT_THE_LOG) and not option.startswith("--cov") for option in args.args)
    with report_folder() as folder:
        # Code without a file's name is not measured, so the plugin stays out of the project's coverage.
        source = reporter_source(f"{_PLUGIN}.py")
        Path(folder, f"{_PLUGIN}.py").write_text(f"exec(compile({source!a}, '<stockade>', 'exec'))")
        search = {**ctx.env, **(command.env or {})}.get("PYTHONPATH")
        env = {"PYTHONPATH": os.pathsep.join(filter(None, (search, folder)))}
        at = command.argv.index("--tb=short")
        finished = run(replace(command, env=env), ctx, [*command.argv[:at], "-p", _PLUGIN, *command.argv[at:]])
        has_started = os.path.exists(path := f"{folder}/{_PLUGIN}.json")
        results = decoded(read_report(path), pytest_report.Results)
    # Other codes mean that pytest itself broke, which no test's result tells.
    with_log = with_log or finished.exit_code not in (0, 1, 2, 5)
    if results and (results.failures or not results.only_collected):
        return answer_with(results.report(), finished, ctx, with_log=with_log)
    if not has_started and f"No module named '{_PLUGIN}'" in finished.text:
        # pipx starts Python with -E, which ignores PYTHONPATH. No test has run yet.
        return answer(pytest_report.parse, run(command, ctx), ctx, with_log=with_log)
    outcome = finished.outcome()
    if has_started and not results:
        outcome.notes = ("pytest ended in the middle of its run, so there are no counts. A test may have ended it.",)
    elif finished.output.rstrip().endswith(b"No module named pytest"):
        outcome.notes = (
            "This Python has no pytest. Install it with PipInstall; in a uv project, with UvSync or UvAdd.",
        )
    return outcome


@python.command(
    access=Access.RUN,
    programs=("python3", "python", "pytest"),
    run_and_report=_run_with_plugin,
    everyday=True,
    only_checks=True,
)
def pytest(args: PytestArgs, ctx: Context) -> Command:
    """Run pytest. Answers with the counts, then each failure with its file and line."""
    argv = ["--tb=short", "-rfE", "--color=no"]
    if ctx.level == "readonly":
        argv += ["-o", "cache_dir=/tmp/pytest-cache"]
    if args.keyword:
        argv.append(f"-k={args.keyword}")
    if args.marker:
        argv.append(f"-m={args.marker}")
    if args.max_failures:
        argv.append(f"--maxfail={args.max_failures}")
    argv += [*args.paths, *args.args]
    program, apart = interpreter(ctx), ctx.which("pytest")
    if apart and not find_venv(ctx) and os.path.dirname(apart) != os.path.dirname(program):
        # pipx and uv install pytest in an environment of its own. `-m` would have made `cwd` importable.
        search = os.pathsep.join(filter(None, (ctx.cwd, ctx.env.get("PYTHONPATH"))))
        note_other_environment(ctx, apart)
        return Command(argv, program=apart, env={"PYTHONPATH": search})
    note_other_environment(ctx, program)
    return Command(["-m", "pytest", *argv], program=program)
