"""Telling the user's desktop that a question waits, through the session bus."""

import asyncio
import html
import logging
import os
from collections.abc import Callable

from protocol.text import one_line

_DELAY_S = 3  # a question that its user answers at once needs no notification
_PATIENCE_S = 5
_MOST_SHOWN = 300
_log = logging.getLogger(__name__)


class Desktop:
    """Each notification replaces the one before, so a flood of questions leaves one."""

    def __init__(self) -> None:
        self._bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS")
        self._shown = 0
        self._next = ""
        self._sending: asyncio.Task[None] | None = None

    def announce(self, agent: str, root: str, headline: str, still_waits: Callable[[], bool] = lambda: True) -> None:
        if self._bus:
            text = f"{one_line(f'{agent} {headline}')[:_MOST_SHOWN]}\nin {one_line(root)[-_MOST_SHOWN:]}"
            asyncio.get_running_loop().call_later(_DELAY_S, self._queue, text, still_waits)

    def _queue(self, text: str, still_waits: Callable[[], bool]) -> None:
        if still_waits():
            self._next = text
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while text := self._next:
            self._next = ""
            try:
                self._shown = await asyncio.to_thread(self._send, text)
            except Exception as error:  # the bus, the library and the desktop each have their own
                _log.info("No desktop notification was shown: %r", error)
            await asyncio.sleep(_DELAY_S)

    def _send(self, text: str) -> int:
        from jeepney import DBusAddress, new_method_call
        from jeepney.io.blocking import open_dbus_connection
        from jeepney.wrappers import unwrap_msg

        name = "org.freedesktop.Notifications"
        body = f"{html.escape(text, quote=False)}\nAnswer with `stockade approvals`."  # desktops read markup there
        fields: tuple[object, ...] = ("Stockade", self._shown, "dialog-question", "An agent has a question", body)
        service = DBusAddress("/org/freedesktop/Notifications", name, name)
        with open_dbus_connection(self._bus) as bus:
            call = new_method_call(service, "Notify", "susssasa{sv}i", (*fields, [], {}, -1))
            return int(unwrap_msg(bus.send_and_get_reply(call, timeout=_PATIENCE_S))[0])
