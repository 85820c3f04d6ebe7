import re
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parent.parent
PAGES = sorted(TOP.glob("docs/**/*.md"))


def test_the_tool_reference_is_current():
    made = subprocess.run(
        [sys.executable, TOP / "scripts/tool-reference", "-"], capture_output=True, text=True, check=True
    )
    current = made.stdout == (TOP / "docs/reference/tools.md").read_text()
    assert current, "Run `uv run scripts/tool-reference`."


@pytest.mark.parametrize("page", [*sorted(TOP.glob("*.md")), *PAGES], ids=lambda page: str(page.relative_to(TOP)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path


def test_the_readme_lists_every_page():
    readme = (TOP / "README.md").read_text()
    assert [page for page in PAGES if f"({page.relative_to(TOP)})" not in readme] == []
