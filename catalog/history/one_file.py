"""Narrowing a past to one entry of its diff, so that Undo can take back a single file."""

from catalog.confinement import relative
from catalog.context import Context
from catalog.history.diff import differences
from catalog.history.history import History
from catalog.history.log import Touched
from catalog.history.model import Action, Step
from catalog.history.past import Past
from catalog.history.selection import Chosen
from protocol.errors import Failed
from protocol.text import one_line, quoted


def only_file(ctx: Context, history: History, chosen: Chosen, whole: Past, name: str) -> tuple[Chosen, Past]:
    """The changes that touched a file, and the past in which only that file is as in `whole`.

    `name` is as the diff spells it, since not every name can be sent as it is. A renamed file goes by its old one.
    """
    steps, foreign = [], {}
    for path, (old, new) in differences(ctx, whole).items():
        if one_line(relative(path, ctx.workspace.root)) != name or (old.entry.is_folder and not new.now.mode):
            continue
        if old.is_kept and old.origin != path and not old.has_other_content():  # the history has no copy to restore
            steps.append(Step(Action.MOVE, old.origin, after=old.now, source=path))
        else:
            steps.append(Step(Action.PUT, path, old.entry, new.now))
        foreign[path] = old.foreign or new.foreign
    touched = Touched(steps)
    headers = [header for header in chosen.headers if any(map(touched.overlaps, _work(history, header.number)))]
    if not headers:
        raise Failed(f"There is nothing to undo: the diff of these changes has no file {quoted(name)}.")
    past = Past(ctx, history, [])
    for step in steps:
        past.reverse(step, headers[0])
    for path, node, _ in past.walk():
        node.foreign = node.foreign or foreign.get(path)
    return Chosen(headers, chosen.notes), past


def _work(history: History, number: int) -> list[Step]:
    """Making or removing a folder is nothing that its files' own steps do not say."""
    steps = history.log.steps(number)
    return [it for it in steps if it.action is Action.MOVE or not (it.before.is_folder or it.after.is_folder)]
