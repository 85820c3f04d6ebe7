"""Moments as people write them: an age, or a time."""

import re
from datetime import UTC, datetime, timedelta

MOMENT_FORMS = "an age, such as 90s, 15m, 2h or 7d, or a time: 2026-03-01T14:30"

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_moment(written: str) -> datetime | None:
    """None if it has neither form. A time without a zone is local."""
    try:
        if match := re.fullmatch(r"([0-9]+)\s?([smhd])", written):
            return datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: int(match[1])})
        return datetime.fromisoformat(written).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
