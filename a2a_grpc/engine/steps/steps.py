"""A run's steps: the delegations and functions whose results outlive it."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from enum import Enum
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, Protocol, TypeVar

from a2a_grpc import types as pb
from a2a_grpc.agent.content import Progress
from a2a_grpc.agent.context import Context
from a2a_grpc.agent.functions import as_async
from a2a_grpc.agent.outcomes import Outcome
from a2a_grpc.engine.failures import BadOutput, Unmatched, refused_output
from a2a_grpc.engine.steps import repeats
from a2a_grpc.engine.steps.order import Due, Order, let_results_arrive
from a2a_grpc.engine.steps.recall import Recall
from a2a_grpc.engine.steps.saved import RESULT, SEEN, STEP, Saved, Step, Turn, dump
from a2a_grpc.errors import A2AError
from a2a_grpc.limits import COMPARED_STATE_BYTES, PARKING_SECONDS
from a2a_grpc.protocol.ids import digest, new_id
from a2a_grpc.protocol.machine import COMPLETED, WAITING
from a2a_grpc.protocol.wire.protojson import dump_json, loads

log = logging.getLogger("a2a_grpc")

T = TypeVar("T")

_ASKER_RANK = 2**62  # after every stored result, and before new work


class Child(Protocol):
    """The task that a step gave a delegate. Both methods raise RemoteError or TimeoutError if it cannot be reached."""

    step: Step

    async def call_off(self) -> bool:
        """False if no task can be found for the step's message."""
        ...

    async def look(self) -> bytes | None:
        """Brings the step up to date, and gives the result if the task has ended."""
        ...


class Parent(Protocol):
    """What steps need from their run."""

    context: Context
    carries_on: bool

    def keep(self, name: str, data: bytes | None) -> None: ...
    def in_handler(self) -> bool: ...
    def show_conversation(self, past: bytes | None = None, *, may_be_new: bool = False) -> bytes: ...
    def conversation_mark(self) -> object: ...
    def suspend(self, question: Exception) -> None: ...


class _Stage(Enum):
    OPEN = "calls are made"
    ASKING = "a delegate has asked; calls are held until the run is suspended"
    PARKING = "the handler has asked"
    STOPPED = "the run ends in another way"


class _Branch(NamedTuple):
    """Where one line of the handler's work stands. An asyncio task starts with that of the code that made it."""

    last: str = ""  # the step that it came from
    task: object = None  # in which it did
    since: float = 0.0
    ahead: bool = False  # it is past everything that earlier runs did
    inside: tuple[str, ...] = ()  # the steps whose functions it is part of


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
    def __init__(self, run: Parent, saved: Saved, room: int, *, retries: bool) -> None:
        """`room` is the bytes that all results together may take."""
        self.turn, self.results = saved.turn or Turn(), saved.results
        self.children: dict[str, Child] = {}  # of this run's calls, which may have had credentials of their own
        self.next_question = asyncio.Lock()  # only one can be shown, so the others need not be read
        self._run, self._all, self._retries = run, saved.steps, retries
        self._limit, self._room = room, room - sum(map(len, saved.results.values()))
        self._clock = max([self.turn.saved, *(max(each.started, each.finished) for each in self._all.values())])
        self._sent = Counter((step.delegate, step.content) for step in self._all.values())
        self._stage, self._over = _Stage.OPEN, asyncio.Event()
        self._working: dict[str, asyncio.Task[Any]] = {}
        self._reached: dict[str, Any] = {}  # by name, with what each call was made of
        self._output: dict[str, list[Any]] = {}  # of the functions that are running
        self._received: dict[str, list[int]] = {}  # the numbers of the messages that they have taken
        self._marks: dict[str, object] = {}  # of the conversation's state, as they found it
        self._idle_since, self._state_bytes = monotonic(), 0
        self._fault: Unmatched | None = None

        # For a run that goes over what earlier ones did.
        self._recall, self._order = Recall((), "", self.turn), Order()
        self._repeats: Counter[str] = Counter()  # their output that this one has not come to
        self._parked_state: Any = None
        self._seen, self._newly_seen = saved.seen, dict[str, bytes]()
        self._lost: set[str] = set()  # steps whose output an attempt has to give again
        self._ahead = False  # some branch is

    def begin(self, answer: int | None) -> None:
        """`answer` is the place in the history of the message that starts the run, or None for another attempt."""
        turn = self.turn
        if answer is not None:
            turn.began, turn.shares_contexts = self._clock, True
            if turn.asker:
                self._all[turn.asker].answer = answer
                self.save(self._all[turn.asker])
        self._lost = {name for name, step in self._all.items() if step.finished > turn.saved}
        # What the function of a finished step did is not done again.
        steps = [
            step for step in self._all.values() if not (step.inside in self._all and self._all[step.inside].finished)
        ]
        self._recall = Recall(steps, self._state(), turn)
        self._order = Order(Due(rank, self._patience(step)) for step in steps if (rank := self._rank(step)))
        if turn.asker:
            self._repeats, self._parked_state = Counter(turn.output), deepcopy(self._run.context.state)

    def show_conversation(self, place: str) -> None:
        """On its way back the handler sees the state that it saw here before, and from then on the real one."""
        if not self.turn.asker:
            self._newly_seen[place] = self._run.show_conversation(may_be_new=self._ahead)
        elif place in self._seen and not self._ahead:
            self._run.show_conversation(self._seen[place])
        self._marks = {name: self._run.conversation_mark() for name in self._marks}

    def keep_seen(self) -> None:
        for place, data in self._newly_seen.items():
            self._run.keep(SEEN + place, data)

    def _rank(self, step: Step) -> int:
        """Its place among what this turn's earlier runs were given, or 0."""
        if step.retired or step.canceled_after is not None:
            return 0
        if step.finished:
            return step.finished if step.finished > self.turn.opened else 0
        return _ASKER_RANK if step.name == self.turn.asker else 0

    def _patience(self, step: Step) -> float:
        if not self._recall.may_be_skipped(step):
            return _with_slack(step.delay)
        return 1.5 * step.delay + 0.05 if step.in_branch else 0

    def _state(self) -> str:
        """A digest of ctx.state. One that is too large to read at every call counts as changing all the time."""
        if self._state_bytes > COMPARED_STATE_BYTES:
            return new_id()
        data = json.dumps(self._run.context.state, default=repr, skipkeys=True)
        self._state_bytes = len(data)
        return digest(data)

    def checkpoint(self) -> tuple[Any, Turn]:
        """The state and the turn to save."""
        self.turn.saved = self._clock
        return self._run.context.state if self._parked_state is None else self._parked_state, self.turn

    @property
    def is_on_way_back(self) -> bool:
        """Whether the handler has yet to reach the call that asked, so that what it changes it has changed before."""
        return self._parked_state is not None

    def note_received(self, number: int) -> None:
        for name in _branch.get().inside:
            self._received.get(name, []).append(number)

    def received(self) -> set[int]:
        """The messages that this turn's finished functions took. Those do not run again to take them."""
        names = (name for name, step in self._all.items() if step.finished > self.turn.opened)
        return {number for name in names for number in loads(self.results.get(f"{name} received", b"[]"))}

    def need_tending(self, *, parked: bool) -> bool:
        """Whether a child is left that has to be canceled, or whose result may come while the task is parked."""
        return any(step.alive and (step.unwanted or not (parked and step.needs_input)) for step in self._all.values())

    # Calls.

    async def call(self, key: str, function: Callable[[], Any]) -> Any:
        """ctx.step"""
        await self._while_open()
        step = self._all.get(name := digest(f"step {key}")) or self._add(self._placed(Step(name, keyed=True)))
        code, captured = made_of = _made_of(function)
        earlier_code, earlier = self._reached.setdefault(name, made_of)
        if code is earlier_code and any(one is not other for one, other in zip(captured, earlier, strict=False)):
            raise ValueError(f"step {key!r} is used again with other values; in a loop, give each round its own name")
        await self.perform(step, partial(self._call, step, key, function))
        if name in self._lost:
            self._lost.remove(name)
            for item in loads(self.results.get(f"{name} output", b"[]")):
                await self._run.context.emit(repeats.read_item(item))
        return loads(self.results[name])

    async def _call(self, step: Step, key: str, function: Callable[[], Any]) -> None:
        _branch.set((branch := _branch.get())._replace(inside=(*branch.inside, step.name)))
        output = self._output[step.name] = []
        received = self._received[step.name] = []
        self._marks[step.name] = self._run.conversation_mark()
        try:
            value = await as_async(function)()
        finally:
            del self._output[step.name], self._received[step.name]
            mark = self._marks.pop(step.name)
        if mark != self._run.conversation_mark():
            raise BadOutput(
                f"ctx.conversation.state was changed while step {key[:80]!a} ran, and a run that skips the step would "
                "lose that; return the value from the step, and change the state when no step is running"
            )
        try:
            kept = {step.name: dump(value, f"ctx.step({key[:80]!a})")}
        except A2AError as error:
            raise refused_output(error) from error
        if output:
            kept[f"{step.name} output"] = dump_json(output)
        if received:
            kept[f"{step.name} received"] = dump_json(received)
        if not all(self.keep_result(name, data) for name, data in kept.items()):
            raise self.no_room()
        self.finish(step)
        await self._run.context.flush()

    async def find(self, call: Step, run_id: str) -> Step:
        """The step that a delegation is: one of an earlier run, or else `call` itself, completed."""
        await self._while_open()
        branch, made_of, call = _branch.get(), (call.content, call.details), self._placed(call)
        if call.keyed and self._reached.get(call.name, made_of) != made_of:
            raise ValueError("this key was given to a different call in the same run; each needs its own")
        if call.inside and not call.keyed:  # it is not made again once that step is done
            call.details = digest(f"{call.details} {call.inside}")
        late = self._is_ahead(branch)
        with self._failing_the_task():
            while step := self._recall.match(_as_miss(call) if call.keyed else call, late=late):
                if step.canceled_after is None:
                    break
                await self._held(_with_slack(step.canceled_after))  # the handler will cancel it again
                late = True
            step = step or self._all.get(call.name)
            if step is None and not (call.keyed or late):  # nothing is sent until all that was sent before is known
                await self._order.wait(alone=not call.in_branch)
                self._recall.check_new(call, early=bool(self.turn.asker) and not call.in_branch)
        if step is None:
            self._sent[call.delegate, call.content] += 1
            call.id = digest(f"{run_id} {call.delegate} {call.content} {self._sent[call.delegate, call.content] - 1}")
            step = self._add(replace(call, name=call.name or call.id))
        elif step.state != call.state:
            step.state = call.state
            self.save(step)
        self._reached[step.name] = made_of
        return step

    def _placed(self, step: Step) -> Step:
        branch, in_branch = _branch.get(), not self._run.in_handler()
        since = branch.since if in_branch and branch.task is asyncio.current_task() else self._idle_since
        step.follows, step.in_branch, step.inside = branch.last, in_branch, branch.inside[-1] if branch.inside else ""
        step.state, step.delay = self._state(), monotonic() - since
        return step

    def _add(self, step: Step) -> Step:
        step.started, self._all[step.name] = self._tick(), step
        if step.delegate:
            self.save(step)
        return step

    @contextmanager
    def _failing_the_task(self) -> Iterator[None]:
        """Even if the handler catches it."""
        try:
            yield
        except Unmatched as fault:
            self._fault = fault
            raise

    def _is_ahead(self, branch: _Branch) -> bool:
        return branch.ahead or (self._ahead and self._run.in_handler())

    async def perform(self, step: Step, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Does the work, unless the step is finished. It has a task of its own, so that it can wind up by itself."""
        is_news, began = not step.finished or step.name == self.turn.asker, monotonic()
        try:
            await self._take_place(step)
            while earlier := self._working.get(step.name):
                await asyncio.wait([earlier])
            if not step.finished:
                await self._while_open()
                await self._wait_for(step, work())
            if not step.finished:  # its child has asked, or was let go for another's question
                await self._held()
        except asyncio.CancelledError:
            if is_news and step.delegate and self._stage is _Stage.OPEN:
                (miss := self.note_miss(step)).canceled_after = monotonic() - began
                self.save(miss)
            raise
        finally:
            branch = _branch.get()
            _branch.set(_Branch(step.name, asyncio.current_task(), monotonic(), branch.ahead or is_news, branch.inside))
            self._ahead = self._ahead or is_news

    async def _take_place(self, step: Step) -> None:
        alone = self._run.in_handler()
        if rank := self._rank(step):
            await self._order.wait(rank, alone=alone)
        elif not step.finished:
            await self._order.wait(alone=alone)
        if step.name == self.turn.asker:  # the handler is back where it stopped
            self.turn.asker, parked_state, self._parked_state = "", self._parked_state, None
            if not self._ahead:
                repeats.put_back(self._run.context.state, parked_state)
            with self._failing_the_task():
                self.show_conversation(step.name)
                self._recall.check_alike()
        elif self.turn.asker and step.name in self._seen:
            self.show_conversation(step.name)

    async def _wait_for(self, step: Step, work: Coroutine[Any, Any, None]) -> None:
        task = self._working[step.name] = in_background(work)
        task.add_done_callback(partial(self._worked, step.name))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if self._stage is _Stage.OPEN:
                _cancel_once(task)
            raise
        if not task.cancelled() or self._stage is _Stage.OPEN:
            task.result()

    def _worked(self, name: str, _: object) -> None:
        del self._working[name]
        if not self._working:
            self._idle_since = monotonic()

    async def _while_open(self) -> None:
        if self._stage is not _Stage.OPEN:
            await self._held()

    async def _held(self, seconds: float | None = None) -> None:
        """Keeps a call from returning, until the run is over."""
        for name in _branch.get().inside if seconds is None else ():
            if task := self._working.get(name):  # its function cannot finish in this run
                _cancel_once(task)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._over.wait(), seconds)
            raise asyncio.CancelledError("the run is over")

    def goes_on(self, step: Step) -> bool:
        """Whether a later call may join the delegate's task, when the one that started it is cut short."""
        if self._stage is _Stage.STOPPED:
            return self._run.carries_on
        return step.keyed or (self._stage is not _Stage.OPEN and not step.missed)

    # Records.

    def _tick(self) -> int:
        self._clock += 1
        return self._clock

    def save(self, step: Step) -> None:
        if step.name in self._all:
            self._run.keep(*step.note())

    def keep_result(self, name: str, result: bytes) -> bool:
        """False if there is no room for it."""
        if name not in self.results and len(result) <= self._room:
            self._room -= len(result)
            self.results[name] = result
            self._run.keep(RESULT + name, result)
        return name in self.results

    def no_room(self) -> BadOutput:
        return BadOutput(f"the results of its steps and delegations would pass their limit of {self._limit} bytes")

    def finish(self, step: Step) -> None:
        step.finished, step.answer = self._tick(), 0
        self.save(step)

    def note_miss(self, step: Step) -> Step:
        """The record of a call that got no result. A call with a key may be tried again, so each try has its own."""
        if step.keyed:
            step = self._add(replace(_as_miss(step), name=f"{step.name} {self._clock + 1}"))
        step.missed, step.answer = True, 0
        return step

    # The handler's own output.

    def is_repeat(self, item: object) -> bool:
        """Whether an earlier run of this turn has given the item already."""
        if item is None or isinstance(item, (Progress, pb.Message)):
            return False
        mark, branch, output = repeats.checksum(item), _branch.get(), self.turn.output
        for name in branch.inside if self._retries else ():
            self._output.get(name, []).append(repeats.write_item(item))
        if self._repeats[mark] and not self._is_ahead(branch):
            self._repeats[mark] -= 1
            return True
        if self.turn.asker and not self._ahead and self._run.in_handler():
            return True  # whatever it says now, it has said its piece
        if self._repeats and not branch.ahead:
            _branch.set(branch._replace(ahead=True))
        output[mark] = output.get(mark, 0) + 1
        return False

    # The end of the run.

    def ask(self, step: Step, question: Outcome) -> None:
        """Parks the task on a child's question. The handler is not told, so that it cannot take it for a failure."""
        if self._stage is _Stage.OPEN:
            self._stage = _Stage.ASKING
            in_background(self._suspend(step, question))

    async def _suspend(self, step: Step, question: Outcome) -> None:
        await self._settle()
        await let_results_arrive()  # or the next run would take what the handler does with the last one for a repeat
        if self._stage is _Stage.ASKING:
            self.turn.asker = step.name
            self._run.suspend(self._fault or question)

    async def _settle(self) -> None:
        """Lets go of the children, once they have their answers, and waits for the functions."""
        deadline = monotonic() + PARKING_SECONDS
        while self._working:
            overdue = monotonic() > deadline
            for name, task in self._working.items():
                if overdue and not (self._all[name].delegate or task.cancelling()):
                    log.warning("A step has held up a question for too long. It is canceled, and will run again")
                if overdue or (self._all[name].delegate and not self._all[name].answer):
                    _cancel_once(task)
            await asyncio.wait(self._working.values(), timeout=0.01)

    def stop(self) -> None:
        """Cuts all work short."""
        self._stage = _Stage.STOPPED
        self._over.set()
        for task in self._working.values():
            _cancel_once(task)

    async def conclude(self, ending: BaseException | None) -> BaseException | None:
        """Winds the steps up once the handler is done, and gives what the run really ends with."""
        state = ending.state if isinstance(ending, Outcome) else None if ending else COMPLETED
        if not self._fault and (state in WAITING or state == COMPLETED):
            with suppress(Unmatched), self._failing_the_task():
                self._check_turn(parks=state in WAITING)
        if state in WAITING and not self._fault:
            self._stage = _Stage.PARKING
            await self._settle()
            self._end_turn()
        self.stop()
        return self._fault or ending

    def _check_turn(self, *, parks: bool) -> None:
        for step in self._all.values():
            if step.answer and step.name not in self._reached and not (step.keyed and parks):
                raise Unmatched("the answer to a delegate's question reached none of its calls", keyed=step.keyed)
        self._recall.check_alike()

    def _end_turn(self) -> None:
        """After the handler's own question, calls without a key are new."""
        self.turn, self._parked_state = Turn(opened=self._clock), None
        for place in self._seen:
            self._run.keep(SEEN + place, None)
        for step in [step for step in self._all.values() if not step.keyed]:
            if self.results.pop(step.name, None) is not None:
                self._run.keep(RESULT + step.name, None)
            if step.alive:
                step.retired, step.answer = True, 0
                self.save(step)
            else:
                del self._all[step.name]
                self._run.keep(STEP + step.name, None)


def _with_slack(seconds: float) -> float:
    """How long to wait for what took this long before."""
    return 2 * seconds + 1


def _as_miss(call: Step) -> Step:
    return Step("", delegate=call.delegate, content=call.name, follows=call.follows, in_branch=call.in_branch)


def _made_of(function: Callable[[], Any]) -> tuple[object, list[object]]:
    """Its code, and the values that it has captured."""
    if isinstance(function, partial):
        return function.func, [*function.args, *function.keywords.values()]
    captured = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # the variable has no value yet
            captured.append(cell.cell_contents)
    return getattr(function, "__code__", function), captured


def _cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancel would cut its winding up short."""
    if not task.cancelling():
        task.cancel()
