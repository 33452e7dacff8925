"""Recognises the calls that a handler makes again when it starts from the top. No I/O.

A call without a key is the earlier one with the same delegate and content. That is in doubt only where the handler may
be skipping finished work by looking at ctx.state, and then no guess is made.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import TypeAlias

from a2a_grpc.engine.failures import Unmatched
from a2a_grpc.engine.steps.saved import Step, Turn

_Likeness: TypeAlias = tuple[str, str, str | None]

_ALIKE = "it repeats a call to a delegate and changes ctx.state, so which of them it skips cannot be told"
_CHANGED = "it started again, with ctx.state as it had left it, and did not make the same calls as before"


class Recall:
    def __init__(self, steps: Iterable[Step], state: str, turn: Turn) -> None:
        """`state` is a digest of the ctx.state that this run began with."""
        self._state, self._began, self._saved = state, turn.began, turn.saved
        self._waiting: dict[str, Step] = {}  # for their calls, by name
        self._alike: defaultdict[_Likeness, deque[Step]] = defaultdict(deque)
        self._following: defaultdict[tuple[_Likeness, str], deque[Step]] = defaultdict(deque)
        self._unfinished: dict[_Likeness, Step] = {}  # the last of each
        self._matched: dict[_Likeness, bool] = {}  # with whether a step that was given out may have been skipped
        for step in steps:
            if not (step.keyed or step.retired):
                self._waiting[step.name] = step
                self._alike[likeness := _likeness(step)].append(step)
                self._following[likeness, step.follows].append(step)
                if not (step.finished or step.missed):
                    self._unfinished[likeness] = step

    def match(self, call: Step, *, late: bool) -> Step | None:
        """The earlier step, or None. A `late` call follows a new result, so it need not have been made before."""
        likeness = _likeness(call)
        # Branches that make the same call each get their own result back, whichever gets there first.
        step = (
            self._next(self._following.get((likeness, call.follows)))
            or self._next(self._alike.get(likeness))
            or self._next(self._alike.get((call.delegate, call.content, None)))
        )
        if step is None:
            return None
        del self._waiting[step.name]
        if step.missed:
            return self.match(call, late=True) if late else step
        if doubtful := self.may_be_skipped(step):
            twin = self._unfinished.get(likeness)
            # A retry is meant to skip what came before its checkpoint, so this may as well be the next such call.
            before_checkpoint = step.finished > self._began
            if late or before_checkpoint or (twin and twin.started > step.finished and twin.state != step.state):
                raise Unmatched(_ALIKE)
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
        for step in self._results():
            doubtful = self._matched.get(_likeness(step))
            if doubtful is not None and (doubtful or self.may_be_skipped(step)):
                raise Unmatched(_ALIKE)

    def check_new(self, call: Step, *, early: bool) -> None:
        """A new call in the place of an earlier one may be that one, with other content.

        An `early` call comes before the one that asked, so it must have been made before.
        """
        for step in self._waiting.values() if early else self._results():
            in_its_place = step.follows == call.follows and not self.may_be_skipped(step)
            # What only a lost attempt did may differ, as its output may.
            if step.delegate == call.delegate and step.started <= self._began and (early or in_its_place):
                raise Unmatched(_CHANGED)

    def _results(self) -> list[Step]:
        return [step for step in self._waiting.values() if step.finished and not step.missed]


def _likeness(step: Step) -> _Likeness:
    return step.delegate, step.content, step.details
