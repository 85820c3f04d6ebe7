"""JUnit XML, as CTest and Maven's Surefire write it."""

from typing import Literal
from xml.etree import ElementTree

from msgspec import Struct


class Case(Struct, frozen=True):
    name: str
    classname: str
    verdict: Literal["passed", "failed", "skipped"]
    message: str
    trace: str
    output: str


def cases(report: bytes) -> list[Case]:
    """Empty for a report that is missing or cut short."""
    try:
        return [_case(element) for element in ElementTree.fromstring(report).iter("testcase")]
    except ElementTree.ParseError:
        return []


def _case(element: ElementTree.Element) -> Case:
    faults = [child for child in element if child.tag in ("failure", "error")]
    skips = element.findall("skipped")
    return Case(
        element.get("name", ""),
        element.get("classname", ""),
        "failed" if faults else "skipped" if skips or element.get("status") == "disabled" else "passed",
        " ".join(child.get("message", "") for child in faults or skips),
        "\n".join(child.text or "" for child in faults),
        element.findtext("system-out", "") + element.findtext("system-err", ""),
    )
