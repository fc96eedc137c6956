"""The four states of a profiling service's connection, as in Arm NN."""

from enum import StrEnum

from layerscope.errors import UsageError


class State(StrEnum):
    UNINITIALISED = "Uninitialised"
    NOT_CONNECTED = "NotConnected"
    WAITING_FOR_ACK = "WaitingForAck"
    ACTIVE = "Active"


_NEXT = {
    State.UNINITIALISED: (State.NOT_CONNECTED,),
    State.NOT_CONNECTED: (State.WAITING_FOR_ACK,),
    State.WAITING_FOR_ACK: (State.ACTIVE, State.NOT_CONNECTED),
    State.ACTIVE: (State.NOT_CONNECTED,),
}


def check_transition(old: State, new: State) -> None:
    """Staying in a state is always legal."""
    if new is not old and new not in _NEXT[old]:
        legal = " or ".join(state.value for state in _NEXT[old])
        raise UsageError(f"The profiling service cannot go from {old.value} to {new.value}, only to {legal}.")
