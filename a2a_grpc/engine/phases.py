"""The phases of a run and the moves between them."""

from enum import IntEnum


class Phase(IntEnum):
    NEW = 0
    DEFERRED = 1  # an adapter's code is running, and has not yet said whether there will be a task
    OPENING = 2  # the first write, which takes the task, is on its way
    RUNNING = 3  # the run owns the task
    CLOSING = 4  # the last write is on its way, and no more output is taken
    OVER = 5  # that is stored, or the task is in other hands, or there was none. The handler may still be unwinding


NEW, DEFERRED, OPENING, RUNNING, CLOSING, OVER = Phase

MOVES = {
    NEW: {DEFERRED, OPENING},
    DEFERRED: {OPENING, CLOSING, OVER},
    OPENING: {RUNNING, CLOSING, OVER},
    RUNNING: {CLOSING, OVER},
    CLOSING: {OVER},
    OVER: set(),
}
