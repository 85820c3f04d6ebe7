"""One request, as a view sees it."""

import functools

from starlette.requests import Request
from starlette.responses import Response

from broker.client import questions
from broker.client.history import flags_for
from broker.store.home import Home
from broker.store.worktrees import WorktreeRecord, WorktreeStore
from broker.ui.rendering import render, short_path
from protocol.setup_error import SetupError


class Visit:
    def __init__(self, home: Home, request: Request) -> None:
        self.home = home
        self.query = request.query_params
        self.acts = request.method == "POST"
        self.is_update = "x-update" in request.headers
        """An open page asks by itself, and not because the user did something."""
        self.waiting = questions.waiting(home, watching=request.headers.get("x-update") == "visible")

    def __getitem__(self, name: str) -> str:
        return self.query.get(name, "")

    def number(self, name: str, default: int = 0) -> int:
        if not (given := self[name] or str(default)).isdecimal() or len(given) > 12:
            raise SetupError(f"`{name}` in this address is not a number.")
        return int(given)

    @functools.cached_property
    def worktrees(self) -> list[WorktreeRecord]:
        return WorktreeStore(self.home).records()

    def place(self, root: str) -> str:
        """A workspace as the user knows it, which is not by a worktree's folder."""
        flags = flags_for(root, self.worktrees)
        return short_path(flags["root"]) + (f" · worktree {flags['worktree']}" if "worktree" in flags else "")

    def page(self, template: str, /, **values: object) -> Response:
        return render(template, waiting=self.waiting, place=self.place, **values)

    def confirm(self, **values: object) -> Response:
        """Show what an action will do. As the reply to the action itself, it says that nothing was done yet."""
        return render("confirm", 409 if self.acts else 200, **values)
