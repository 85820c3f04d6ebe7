"""The agents that the user has paused or stopped. They stay so through a new attachment and a new daemon."""

import asyncio
import os
from enum import StrEnum

import msgspec
from msgspec import Struct

from broker.store.home import Home
from protocol.errors import Busy, Denied, SetupError

_FORMAT = 1
_MOST_KEPT = 1000


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"


class Hold(Struct, frozen=True):
    state: State
    root: str
    reason: str = ""
    """The user's words, for the agent."""
    is_session: bool = False
    """Its name ends with its client, so it is of no interest once that has gone."""

    def explained(self) -> str:
        return f"The user has {self.state} this agent." + (f" Their reason: {self.reason}" if self.reason else "")


class _Stored(Struct):
    format: int
    agents: dict[str, Hold]


class Holds:
    def __init__(self, home: Home) -> None:
        self._path = f"{home.state_dir}/held.json"
        self._changed = asyncio.Event()
        self.by_name = self._load()

    def set(self, name: str, hold: Hold | None) -> None:
        """It holds at once. Raises SetupError if it could not be stored for the next daemon."""
        self.by_name.pop(name, None)
        if hold:
            self.by_name[name] = hold
        self._changed.set()
        self._changed = asyncio.Event()
        try:
            with open(f"{self._path}.new", "wb") as file:
                file.write(msgspec.json.encode(_Stored(_FORMAT, dict(list(self.by_name.items())[-_MOST_KEPT:]))))
            os.replace(file.name, self._path)
        except OSError as error:
            raise SetupError(f"Done, but only until the daemon ends: {self._path}: {error.strerror}.") from None

    def refuse_if_stopped(self, name: str) -> None:
        if (hold := self.by_name.get(name)) and hold.state is State.STOPPED:
            raise Denied(
                f"{hold.explained()}\nThe call did not run, and your work is kept. Do not work round this: say where "
                f"you got to, and end your turn. The user can let you go on with `stockade resume --agent {name}`."
            )

    async def wait_while_paused(self, name: str, seconds: float | None) -> None:
        """Before a new call. Raises Denied if the agent is stopped, and Busy if it is still paused after so long."""
        try:
            async with asyncio.timeout(seconds):
                while (hold := self.by_name.get(name)) and hold.state is State.PAUSED:
                    await self._changed.wait()
        except TimeoutError:
            assert hold
            raise Busy(f"{hold.explained()}\nThe call did not run. Repeat it: it waits for them to resume.") from None
        self.refuse_if_stopped(name)

    def _load(self) -> dict[str, Hold]:
        advice = "Removing it lets all paused and stopped agents go on."
        try:
            with open(self._path, "rb") as file:
                stored = msgspec.json.decode(file.read(), type=_Stored)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot read {self._path}: {error}. {advice}") from None
        if stored.format > _FORMAT:
            raise SetupError(f"{self._path} is from a newer Stockade. {advice}")
        return stored.agents
