"""What a row of the benchmarks returns."""

from dataclasses import dataclass

TABLE_HEAD = "| Work | Result | Beside | Ratio | Target | Met | Also |\n|---|---|---|---|---|---|---|"


@dataclass
class Figure:
    """Some measurements by name. A target is for the ratio of the first to the second, or for the only one."""

    title: str
    values: dict[str, float]
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self):
        """A line of the Markdown table."""
        shown = [f"{name} {_rounded(value)}".strip() for name, value in self.values.items()]
        if not (self.at_least or self.at_most):
            return f"| {self.title} | {', '.join(shown)} | | | | | |"
        mine, other, *_ = *self.values.values(), 1
        judged = mine / other
        met = judged >= self.at_least if self.at_least else judged <= self.at_most
        beside = (shown[1], _rounded(judged)) if shown[1:] else ("", "")
        target = f"{self.at_least:,g} or more" if self.at_least else f"{self.at_most:,g} or less"
        cells = (self.title, shown[0], *beside, target, "Yes" if met else "**No**", ", ".join(shown[2:]))
        return f"| {' | '.join(cells)} |"


def _rounded(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
