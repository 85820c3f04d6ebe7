"""What a row of the benchmarks returns."""

from dataclasses import dataclass


@dataclass
class Figure:
    """Some measurements by name. With a target there are two, and it is for the ratio of the first to the second."""

    title: str
    values: dict[str, float]
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self):
        line = f"{self.title}: " + ", ".join(f"{name} {round(value, 3):,g}" for name, value in self.values.items())
        if not self.has_target:
            return line
        mine, other = self.values.values()
        ratio = mine / other
        met = ratio >= self.at_least if self.at_least else ratio <= self.at_most
        target = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}"
        return f"{line}; ratio {ratio:.3g}, target {target}: {'met' if met else 'MISSED'}"

    @property
    def has_target(self):
        return bool(self.at_least or self.at_most)
