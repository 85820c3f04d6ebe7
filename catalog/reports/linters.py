"""The JSON of Ruff, ESLint and ShellCheck."""

from msgspec import Struct

from catalog.reports.report import Problem


class _Position(Struct):
    row: int
    column: int


class _Fix(Struct):
    applicability: str = ""


class RuffFinding(Struct):
    filename: str
    message: str
    location: _Position | None = None
    code: str | None = None
    cell: int | None = None
    severity: str = "error"
    fix: _Fix | None = None

    @property
    def fix_is(self) -> str:
        """`safe` or `unsafe`, if Ruff can apply one."""
        return self.fix.applicability.lower() if self.fix else ""

    def problem(self) -> Problem:
        cell = f":cell {self.cell}" if self.cell else ""
        position = f":{self.location.row}:{self.location.column}" if self.location else ""
        message = " ".join(filter(None, (self.code, "[*]" if self.fix_is == "safe" else "", self.message)))
        return Problem(self.filename + cell + position, message, is_error=self.severity in ("error", "fatal"))


class _EslintMessage(Struct, rename="camel"):
    message: str
    severity: int
    rule_id: str | None = None
    line: int | None = None
    column: int | None = None


class EslintFile(Struct, rename="camel"):
    file_path: str
    messages: list[_EslintMessage]

    def problems(self) -> list[Problem]:
        return [
            Problem(
                ":".join(str(part) for part in (self.file_path, found.line, found.column) if part),
                f"{'error' if found.severity == 2 else 'warning'}: {found.message.removesuffix('.')}"
                + (f" [{found.rule_id}]" if found.rule_id else ""),
                is_error=found.severity == 2,
            )
            for found in self.messages
        ]


class _Comment(Struct):
    file: str
    line: int
    column: int
    level: str
    code: int
    message: str


class ShellcheckResults(Struct):
    comments: list[_Comment]

    def problems(self) -> list[Problem]:
        """Whatever its level, a finding fails the check."""
        return [
            Problem(
                f"{found.file.removeprefix('./')}:{found.line}:{found.column}",
                f"{found.level if found.level in ('error', 'warning') else 'note'}: {found.message} [SC{found.code}]",
            )
            for found in self.comments
        ]
