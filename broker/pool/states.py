"""The states of a worker, and the events that move it between them. No I/O."""

from enum import Enum, auto


class WorkerState(Enum):
    STARTING = auto()
    READY = auto()  # it takes calls
    STALLED = auto()  # it handed calls back because one is slow, and takes none until that has ended
    RETIRED = auto()  # it takes no more calls, and stops once those that it has are over
    STOPPING = auto()  # its process is being killed and reaped


class WorkerEvent(Enum):
    GREETED = auto()
    HANDED_BACK = auto()
    CAUGHT_UP = auto()
    RETIRE = auto()
    STOP = auto()


IN_SERVICE = (WorkerState.STARTING, WorkerState.READY, WorkerState.STALLED)

_TRANSITIONS = {
    (WorkerState.STARTING, WorkerEvent.GREETED): WorkerState.READY,
    (WorkerState.READY, WorkerEvent.HANDED_BACK): WorkerState.STALLED,
    (WorkerState.STALLED, WorkerEvent.CAUGHT_UP): WorkerState.READY,
    **{(state, WorkerEvent.RETIRE): WorkerState.RETIRED for state in IN_SERVICE},
    **{(state, WorkerEvent.STOP): WorkerState.STOPPING for state in WorkerState},
}


def after(state: WorkerState, event: WorkerEvent) -> WorkerState:
    """An event that the table does not list for a state leaves it as it is."""
    return _TRANSITIONS.get((state, event), state)
