"""The page's addresses. A GET shows something, and a POST acts and says in a sentence what it did."""

from collections.abc import Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from broker.client.requests import NotRunning, request
from broker.link.connection import NotAnswering
from broker.store.home import Home
from broker.ui import now, questions, undo, worktrees
from broker.ui.history import HistoryViews
from broker.ui.rendering import render, visible
from broker.ui.visit import Visit
from protocol.setup_error import SetupError

View = Callable[[Visit], Response | str]


def make_app(home: Home) -> Starlette:
    history = HistoryViews(home)
    pages: dict[str, View] = {
        "": now.overview,
        "job": now.job,
        "questions": questions.listing,
        "history": history.timeline,
        "diff": history.diff,
        "changes": history.changes,
        "worktrees": worktrees.listing,
    }
    parts: dict[str, View] = {"result": now.result, "file": history.file, "stop": now.stop}
    confirmed: dict[str, View] = {"undo": undo.undo, "merge": worktrees.merge, "drop": worktrees.drop}
    actions: dict[str, View] = {"steer": now.steer, "answer": questions.answer, "start": _start_daemon}
    kinds = ((pages, ["GET"]), (parts, ["GET"]), (confirmed, ["GET", "POST"]), (actions, ["POST"]))
    routes = [
        Route(f"/{name}", _endpoint(home, view, is_page=views is pages), methods=methods)
        for views, methods in kinds
        for name, view in views.items()
    ]
    return Starlette(routes=[*routes, Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))])


def _endpoint(home: Home, view: View, *, is_page: bool) -> Callable[[Request], Response]:
    def endpoint(asked: Request) -> Response:  # Starlette runs it in a thread
        try:
            reply = view(Visit(home, asked))
        except (SetupError, OSError) as error:
            status = 503 if isinstance(error, NotRunning | NotAnswering) else 400
            if is_page and "x-update" not in asked.headers:
                return render(
                    "problem", status, waiting=[], problem=str(error), can_start=isinstance(error, NotRunning)
                )
            return PlainTextResponse(visible(str(error)), status)
        return PlainTextResponse(visible(reply)) if isinstance(reply, str) else reply

    return endpoint


def _start_daemon(visit: Visit) -> str:
    """Looking never does, or an open page would bring back a daemon that the user has stopped."""
    request(visit.home, "status", {}, start=True)[0].close()
    return "The daemon is running."
