"""The eight states and the moves between them."""

from a2a_grpc import types as pb

SUBMITTED = pb.TASK_STATE_SUBMITTED
WORKING = pb.TASK_STATE_WORKING
INPUT_REQUIRED = pb.TASK_STATE_INPUT_REQUIRED
AUTH_REQUIRED = pb.TASK_STATE_AUTH_REQUIRED
COMPLETED = pb.TASK_STATE_COMPLETED
FAILED = pb.TASK_STATE_FAILED
CANCELED = pb.TASK_STATE_CANCELED
REJECTED = pb.TASK_STATE_REJECTED

TERMINAL = frozenset({COMPLETED, FAILED, CANCELED, REJECTED})
WAITING = frozenset({INPUT_REQUIRED, AUTH_REQUIRED})
# A blocking call returns in these.
AT_REST = TERMINAL | WAITING

TRANSITIONS: dict[pb.TaskState, frozenset[pb.TaskState]] = {
    SUBMITTED: frozenset({WORKING, FAILED, CANCELED, REJECTED}),
    WORKING: AT_REST | {WORKING},
    INPUT_REQUIRED: frozenset({WORKING, FAILED, CANCELED}),
    # A run may stay alive here while it waits for a credential, and may end in any way from there.
    AUTH_REQUIRED: AT_REST | {WORKING},
    **dict.fromkeys(TERMINAL, frozenset()),
}


class IllegalTransition(Exception):
    """Our own fault: nothing that a caller or an agent does may lead here."""


def check_transition(old: pb.TaskState, new: pb.TaskState) -> None:
    if new not in TRANSITIONS[old]:
        raise IllegalTransition(f"{state_name(old)} cannot become {state_name(new)}")


def state_name(state: pb.TaskState) -> str:
    return pb.TaskState.Name(state).removeprefix("TASK_STATE_")
