"""Masking each part of an outcome, or of a screen, that somebody is shown."""

from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from broker.store.masking import Masker
from protocol import wire
from protocol.outcome import Outcome
from protocol.terminal import COLUMNS


def masked_outcome(outcome: Outcome, masker: Masker, *, resumes_a_line: bool = False) -> Outcome:
    """`outcome` itself if it holds no secret. With `resumes_a_line`, its first numbered row lacks the line's start."""
    if not masker:
        return outcome
    text = outcome.text
    if text:
        text = masker.text(text, [(0, text.find("\t") + 1)] if resumes_a_line else ())
    if text is outcome.text and not (outcome.notes or outcome.facts):
        return outcome
    notes, facts = _masked(outcome.notes, masker), _masked(outcome.facts, masker)
    if text is outcome.text and notes == outcome.notes and facts == outcome.facts:
        return outcome
    return replace(outcome, text=text, notes=notes, facts=facts)


def masked_picture(picture: wire.Picture, masker: Masker) -> wire.Picture:
    """A value can go on in the next row, or beyond the screen's edge."""
    cuts, at = [], -1
    for row in picture.text.split("\n"):
        at += len(row.encode()) + 1
        if len(row) >= COLUMNS - 1:
            cuts.append((at, at + 1))
    return replace(picture, text=masker.text(picture.text, cuts))


def masked_data(data: bytes, masker: Masker) -> bytes:
    """For the msgpack that a tool hands to a `stockade` command."""
    return data and msgpack.encode(_masked(msgpack.decode(data), masker))


def _masked(value: Any, masker: Masker) -> Any:
    match value:
        case str():
            return masker.text(value)
        case bytes():
            return masker.mask(value)
        case list() | tuple():
            return type(value)(_masked(item, masker) for item in value)
        case dict():
            return {key: _masked(item, masker) for key, item in value.items()}
    return value
