"""A run's steps: the delegations and functions whose results outlive it. docs/delegation.md has the rules."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar
from zlib import crc32

from a2a_grpc import types as pb
from a2a_grpc.agent.content import Artifact, Progress, to_part
from a2a_grpc.agent.context import Context
from a2a_grpc.agent.outcomes import Outcome
from a2a_grpc.engine.failures import BadOutput, refused_output
from a2a_grpc.engine.recall import Recall, Unmatched
from a2a_grpc.engine.saved import RESULT, STEP, Saved, Step, Turn, dump
from a2a_grpc.errors import A2AError
from a2a_grpc.limits import COMPARED_STATE_BYTES
from a2a_grpc.protocol.ids import digest, new_id
from a2a_grpc.protocol.machine import COMPLETED, WAITING
from a2a_grpc.protocol.wire.protojson import loads

T = TypeVar("T")


class Child(Protocol):
    """The task that a step gave a delegate. Both methods raise RemoteError or TimeoutError if it cannot be reached."""

    step: Step

    async def call_off(self) -> bool:
        """False if there is no such task."""
        ...

    async def look(self) -> bytes | None:
        """Brings the step up to date, and gives the result if the task has ended."""
        ...


class Keeper(Protocol):
    """What steps need from their run."""

    context: Context
    stop_reason: str
    carries_on: bool

    def keep(self, name: str, data: bytes | None) -> None: ...
    async def flush(self) -> None: ...
    def in_handler(self) -> bool: ...


class _Branch(NamedTuple):
    """Where one line of the handler's work stands. An asyncio task starts with that of the code that made it."""

    last: str = ""  # the step that it came from
    ahead: bool = False  # it is past everything that earlier runs did
    inside: str = ""  # the ctx.step whose function it is part of


_branch = ContextVar("a2a_grpc.branch", default=_Branch())  # noqa: B039
_background: set[asyncio.Task[Any]] = set()


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that lives on, and fails quietly, if nobody waits for it."""
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _background.discard(task)
    if not task.cancelled():
        task.exception()


class Steps:
    def __init__(self, run: Keeper, saved: Saved, room: int) -> None:
        """`room` is the bytes that all results together may take."""
        self.turn = saved.turn or Turn()
        self.results = saved.results
        self.children: dict[str, Child] = {}  # of this run's calls, which may have had credentials of their own
        self.asking = False  # a delegate's question is on its way out of the handler
        self._run, self._all = run, saved.steps
        self._limit, self._room = room, room - sum(map(len, saved.results.values()))
        self._clock = max([self.turn.saved, *(max(each.started, each.finished) for each in self._all.values())])
        self._sent = Counter((step.delegate, step.content) for step in self._all.values())
        self._state_bytes = 0
        self._recall = Recall((), "", 0)
        self._repeats: Counter[str] = Counter()  # output of the turn's earlier runs that this one has not come to
        self._reached: dict[str, object] = {}  # by name, with what each call was made of
        self._working: dict[str, asyncio.Task[Any]] = {}
        self._ahead = False  # some branch is
        self._parks: bool | None = None  # None until the handler is done
        self._fault: Unmatched | None = None

    def begin(self, answer: int | None) -> None:
        """`answer` is the place in the history of the message that starts the run, or None for another attempt."""
        turn, state = self.turn, self._state()
        if answer is None:
            # Such an attempt starts from its checkpoint, so a call like one that came before that is a new one.
            recall = Recall((), state, turn.saved)
            for step in self._all.values():
                if not step.keyed and step.finished > turn.began and recall.may_be_skipped(step):
                    self.retire(step)
        else:
            turn.began, turn.shares_contexts = self._clock, True
            if turn.asker:
                self._all[turn.asker].answer = answer
                self.save(self._all[turn.asker])
        self._recall = Recall(self._all.values(), state, turn.saved)
        self._repeats = Counter(turn.output if turn.asker else ())

    def _state(self) -> str:
        """A digest of ctx.state. One that is too large to read at every call counts as changing all the time."""
        if self._state_bytes > COMPARED_STATE_BYTES:
            return new_id()
        data = json.dumps(self._run.context.state, default=repr, skipkeys=True)
        self._state_bytes = len(data)
        return digest(data)

    def checkpoint(self) -> Turn:
        self.turn.saved = self._clock
        return self.turn

    def need_tending(self, *, parked: bool) -> bool:
        """Whether a child is left that has to be canceled, or whose result may come while the task is parked."""
        return any(step.alive and (step.unwanted or not (parked and step.needs_input)) for step in self._all.values())

    # Calls.

    async def call(self, key: str, function: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """ctx.step"""

        async def work() -> None:
            _branch.set(_branch.get()._replace(inside=step.name))
            value = await function()
            try:
                result = dump(value, f"ctx.step({key[:80]!a})")
            except A2AError as error:
                raise refused_output(error) from error
            if not self.keep_result(step, result):
                raise self.no_room()
            self.finish(step)
            await self._run.flush()

        name = digest(f"step {key}")
        await self.perform(step := self._all.setdefault(name, Step(name, keyed=True)), work)
        return loads(self.results[name])

    def find(self, call: Step, run_id: str) -> Step:
        """The step that a delegation is: one of an earlier run, or else `call` itself, completed."""
        self._check_open()
        branch, made_of = _branch.get(), (call.content, call.details)
        call.follows, call.in_branch = branch.last, not self._run.in_handler()
        if call.keyed:
            step = self._all.get(call.name)
            if self._reached.get(call.name, made_of) != made_of:
                raise ValueError("this key was given to a different call in the same run; each needs its own")
        else:
            call.state = self._state()
            if branch.inside:  # it is not made again once that step is done
                call.details = digest(f"{call.details} {branch.inside}")
            step = self._match(call, branch)
        if step is None:
            number = self._sent[call.delegate, call.content]
            self._sent[call.delegate, call.content] += 1
            call.id = digest(f"{run_id} {call.delegate} {call.content} {number}")
            call.name, call.started = call.name or call.id, self._tick()
            step = self._all[call.name] = call
            self.save(step)
        elif step.state != call.state:
            step.state = call.state
            self.save(step)
        self._reached[step.name] = made_of
        return step

    def _match(self, call: Step, branch: _Branch) -> Step | None:
        early, late = bool(self.turn.asker) and not call.in_branch, self._is_ahead(branch)
        try:
            step = self._recall.match(call, early=early and not late, late=late)
            if early and step and step.name == self.turn.asker:  # the last moment before anything new is done
                self._recall.check_alike()
            return step
        except Unmatched as fault:
            self._fault = fault  # it fails the task even if the handler catches it
            raise

    def _is_ahead(self, branch: _Branch) -> bool:
        return branch.ahead or (self._ahead and self._run.in_handler())

    async def perform(self, step: Step, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Does the work, unless the step is finished. It has a task of its own, so that it can wind up by itself."""
        self._check_open()
        if asked := step.name == self.turn.asker:
            self.turn.asker = ""
        is_news = asked or not step.finished
        try:
            while earlier := self._working.get(step.name):
                await asyncio.wait([earlier])
                self._check_open()
            if not step.finished:
                await self._wait_for(step, work())
        finally:
            branch = _branch.get()
            _branch.set(_Branch(step.name, branch.ahead or is_news, branch.inside))
            self._ahead = self._ahead or is_news

    async def _wait_for(self, step: Step, work: Coroutine[Any, Any, None]) -> None:
        task = self._working[step.name] = in_background(work)
        task.add_done_callback(lambda _: self._working.pop(step.name))
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if step.delegate or not self._parking:  # a function that is cut short would have to run again
                _cancel_once(task)
            raise

    def _check_open(self) -> None:
        if self._parks is not None or self._run.stop_reason:
            raise asyncio.CancelledError("the run is over")

    @property
    def _parking(self) -> bool:
        return not self._run.stop_reason and (self.asking if self._parks is None else self._parks)

    def goes_on(self, step: Step) -> bool:
        """Whether a later call may join the delegate's task, when the one that started it is cut short."""
        if self._run.stop_reason:
            return self._run.carries_on
        return self._parking or (step.keyed and self._parks is None)

    def _tick(self) -> int:
        self._clock += 1
        return self._clock

    def save(self, step: Step) -> None:
        if step.name in self._all:
            self._run.keep(*step.note())

    def keep_result(self, step: Step, result: bytes) -> bool:
        """False if there is no room for it."""
        if step.name not in self.results and len(result) <= self._room:
            self._room -= len(result)
            self.results[step.name] = result
            self._run.keep(RESULT + step.name, result)
        return step.name in self.results

    def finish(self, step: Step) -> None:
        step.finished, step.answer = self._tick(), 0
        self.save(step)

    def no_room(self) -> BadOutput:
        return BadOutput(f"the results of its steps and delegations would pass their limit of {self._limit} bytes")

    def retire(self, step: Step) -> None:
        step.retired, step.answer = True, 0
        self.save(step)

    # The handler's own output.

    def is_repeat(self, item: object) -> bool:
        """Whether an earlier run of this turn has given the item already."""
        if item is None or isinstance(item, (Progress, pb.Message)):
            return False
        mark, branch, output = _checksum(item), _branch.get(), self.turn.output
        early = bool(self.turn.asker) and self._run.in_handler()  # whatever it says now, it has said its piece
        if self._repeats[mark] and not self._is_ahead(branch):
            self._repeats[mark] -= 1
            return True
        if early and not self._ahead:
            return True
        if self._repeats and not branch.ahead:
            _branch.set(branch._replace(ahead=True))
        output[mark] = output.get(mark, 0) + 1
        return False

    # The end of the run.

    def stop(self) -> None:
        """Cuts all work short."""
        self._parks = False
        for task in self._working.values():
            _cancel_once(task)

    async def conclude(self, ending: BaseException | None) -> BaseException | None:
        """Winds the steps up once the handler is done, and gives what the run really ends with."""
        state = ending.state if isinstance(ending, Outcome) else None if ending else COMPLETED
        self._parks = state in WAITING
        asker = ending.asker if isinstance(ending, Outcome) else ""
        if not (asker or self._fault) and (self._parks or state == COMPLETED):
            self._check_turn()
        if self._fault or not self._parks:
            self.stop()
            return self._fault or ending
        for name, task in self._working.items():
            if self._all[name].delegate:
                _cancel_once(task)
        if self._working:
            await asyncio.wait(self._working.values())
        if asker:
            self.turn.asker = asker
        else:
            self._end_turn()
        return ending

    def _check_turn(self) -> None:
        try:
            for step in self._all.values():
                if step.answer and step.name not in self._reached and not (step.keyed and self._parks):
                    raise Unmatched("the answer to a delegate's question reached none of its calls")
            self._recall.check_alike()
            self._recall.check_unchanged()
        except Unmatched as fault:
            self._fault = fault

    def _end_turn(self) -> None:
        """After the handler's own question, calls without a key are new."""
        self.turn = Turn()
        for step in [step for step in self._all.values() if not step.keyed]:
            if self.results.pop(step.name, None) is not None:
                self._run.keep(RESULT + step.name, None)
            if step.alive:
                self.retire(step)
            else:
                del self._all[step.name]
                self._run.keep(STEP + step.name, None)


def _cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancel would cut its winding up short."""
    if not task.cancelling():
        task.cancel()


def _checksum(item: object) -> str:
    if isinstance(item, str):
        data = item.encode(errors="surrogatepass")
    elif isinstance(item, (pb.Artifact, pb.TaskArtifactUpdateEvent)):
        data = item.SerializeToString(deterministic=True)
    else:
        content: Iterable[object] = (item.name, item.last, *item.content) if isinstance(item, Artifact) else [item]
        data = pb.Artifact(parts=map(to_part, content)).SerializeToString(deterministic=True)
    return f"{crc32(data):x} {len(data):x}"
