"""Recognises the calls that a handler makes again when it starts from the top. No I/O.

A call without a key is the earlier one with the same delegate and content. That is in doubt only where the handler may
be skipping finished work by looking at ctx.state, and then no guess is made.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import TypeAlias

from a2a_grpc.engine.saved import Step

_Likeness: TypeAlias = tuple[str, str, str | None]


class Unmatched(Exception):
    """It cannot be told which earlier call a call is. The text is ours, so the caller may see it."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}; name its calls with key=, or keep what differs between runs with ctx.step")


def _alike() -> Unmatched:
    return Unmatched("it repeats a call to a delegate and changes ctx.state, so which of them it skips cannot be told")


def _changed() -> Unmatched:
    return Unmatched("after a delegate's question it did not make the same calls as before")


class Recall:
    def __init__(self, steps: Iterable[Step], state: str, saved: int) -> None:
        """`state` is a digest of the ctx.state that this run began with, and `saved` is when that was saved."""
        self._state, self._saved = state, saved
        self._waiting: dict[str, Step] = {}  # for their calls, by name
        self._alike: defaultdict[_Likeness, deque[Step]] = defaultdict(deque)
        self._following: defaultdict[tuple[_Likeness, str], deque[Step]] = defaultdict(deque)
        self._unfinished: dict[_Likeness, Step] = {}  # the last of each
        self._given_up: Counter[_Likeness] = Counter()
        self._matched: dict[_Likeness, bool] = {}  # with whether a step that was given out may have been skipped
        self._new: set[tuple[str, str]] = set()  # the delegate and the step before, of new calls that might be old
        for step in steps:
            likeness = _likeness(step)
            if step.retired:
                self._given_up[likeness] += 1
            elif not step.keyed:
                self._waiting[step.name] = step
                self._alike[likeness].append(step)
                self._following[likeness, step.follows].append(step)
                if not step.finished:
                    self._unfinished[likeness] = step

    def match(self, call: Step, *, early: bool, late: bool) -> Step | None:
        """The earlier step, or None if the call is new.

        An `early` call comes before the one that asked, so it was made before. A `late` one comes after a result that
        is new to the handler, so it need not have been.
        """
        likeness = _likeness(call)
        # Branches that make the same call each get their own result back, whichever gets there first.
        step = (
            self._next(self._following.get((likeness, call.follows)))
            or self._next(self._alike.get(likeness))
            or self._next(self._alike.get((call.delegate, call.content, None)))
        )
        if step is None:
            if not (late or self._given_up[likeness]):
                if early and any(each.delegate == call.delegate for each in self._waiting.values()):
                    raise _changed()
                self._new.add((call.delegate, call.follows))
            return None
        if doubtful := self.may_be_skipped(step):
            twin = self._unfinished.get(likeness)
            if late or (twin and twin.started > step.finished and twin.state != step.state):
                raise _alike()
        del self._waiting[step.name]
        self._matched[likeness] = doubtful or self._matched.get(likeness, False)
        return step

    def _next(self, steps: deque[Step] | None) -> Step | None:
        while steps and steps[0].name not in self._waiting:
            steps.popleft()
        return steps[0] if steps else None

    def may_be_skipped(self, step: Step) -> bool:
        """Whether ctx.state may tell the handler that this step is done."""
        return 0 < step.finished <= self._saved and step.state not in ("", self._state)

    def check_alike(self) -> None:
        """If only some identical calls have been made again, they may have got the results of the skipped ones."""
        for step in self._waiting.values():
            doubtful = self._matched.get(_likeness(step))
            if step.finished and doubtful is not None and (doubtful or self.may_be_skipped(step)):
                raise _alike()

    def check_unchanged(self) -> None:
        """If a new call took the place of a finished one, it may be that one with other content."""
        for step in self._waiting.values():
            if step.finished and (step.delegate, step.follows) in self._new and not self.may_be_skipped(step):
                raise _changed()


def _likeness(step: Step) -> _Likeness:
    return step.delegate, step.content, step.details
