"""Does the work that a task leaves when it comes to rest: `on_cancel`, and seeing to the tasks of its delegates.

A job is stored with the write that calls for it. The process that made that write does it, with the credentials of
the request at hand. If that process goes, another takes the job over, so each is done at least once.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.context import Cancellation
from a2a_grpc.auth.call import Call
from a2a_grpc.engine.commit import OneWrite
from a2a_grpc.engine.failures import report_failure
from a2a_grpc.engine.reading import fill, read_notes
from a2a_grpc.engine.scheduler import REMINDER_SECONDS, Setbacks
from a2a_grpc.engine.steps.saved import RESULT, Saved, Step
from a2a_grpc.engine.steps.steps import Child
from a2a_grpc.errors import RemoteError
from a2a_grpc.limits import DELEGATE_CANCEL_SECONDS, JOB_PAUSE_SECONDS, JOB_SECONDS, JOB_TAKEOVERS, TAKEN_JOBS, Limits
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.ids import now
from a2a_grpc.protocol.machine import CANCELED, TERMINAL
from a2a_grpc.store.base import Head, Job, Store, StoreDown

log = logging.getLogger("a2a_grpc")

T = TypeVar("T")

_REREAD_SECONDS = 0.5
_FINAL = ("TASK_NOT_FOUND", "UNAUTHENTICATED", "PERMISSION_DENIED", "UNSUPPORTED_OPERATION", "METHOD_NOT_FOUND")


class Jobs:
    def __init__(self, agents: Mapping[str, Agent], store: Store, limits: Limits, owner: str) -> None:
        self._agents, self._store, self._limits, self._owner = agents, store, limits, owner
        self._closing = asyncio.Event()
        self._setbacks = Setbacks("the clean-up of tasks")
        self._taking: set[Job] = set()
        self.pending: dict[asyncio.Task[None], str] = {}  # with the ids of their tasks

    def start(self, job: Job, call: Call, children: Mapping[str, Child]) -> None:
        """For a job that has been stored."""
        self._spawn(job.task_id, self._do(job, call, children))

    def for_interruption(self, head: Head, agent_id: str) -> Job | None:
        """The job that goes with ending a task from outside its run."""
        if (agent := self._agents.get(agent_id)) is None:  # whoever takes the job over knows if there is a hook
            return Job(head.id, head.epoch, agent_id, "", int(head.state == CANCELED))
        tells_hook = head.state == CANCELED and agent.cancel_hook is not None
        return (
            Job(head.id, head.epoch, agent_id, self._owner, int(tells_hook)) if tells_hook or agent.delegates else None
        )

    def start_after(self, interruption: OneWrite, call: Call | None, ended_epoch: Callable[[], int]) -> None:
        """`ended_epoch` gives that of the task's run in this process, if its handler came to its end, or else 0."""

        async def do() -> None:
            if await interruption.stored and (job := interruption.write.job):
                # The store still shows an owner when the handler has finished and its last write comes second.
                if ended_epoch() == job.epoch - 1:
                    job = job._replace(was_running=0)
                await asyncio.sleep(0)  # the handler is told first
                await self._do(job, call, {})

        self._spawn(interruption.write.head.id, do())

    async def take_over(self, before: int) -> None:
        """Starts the jobs of processes that have gone. That of an agent which nobody serves waits until `before`."""
        for job in await self._store.left_jobs(self._agents.keys(), before, TAKEN_JOBS):
            if job not in self._taking and job.owner != self._owner:
                self._taking.add(job)
                self._spawn(job.task_id, self._take(job))

    async def _take(self, job: Job) -> None:
        try:
            taken = await self._patiently(lambda: self._store.take_job(job, self._owner))
        finally:
            self._taking.discard(job)
        if taken:
            await self._do(job, None, {})

    def _spawn(self, task_id: str, work: Coroutine[Any, Any, None]) -> None:
        self.pending[task := asyncio.create_task(work)] = task_id
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        about = {"task_id": self.pending.pop(task)}
        if not task.cancelled() and (error := task.exception()):
            log.error("A task's clean-up failed, and is left for the next process", exc_info=error, extra=about)

    def wind_down(self) -> None:
        """Jobs that would wait for their next try are left to other processes."""
        self._closing.set()

    def cut_off(self) -> None:
        for task, task_id in self.pending.items():
            log.warning("The server shut down before a task's clean-up was done", extra={"task_id": task_id})
            task.cancel()

    async def _do(self, job: Job, call: Call | None, children: Mapping[str, Child]) -> None:
        ended, work = await self._patiently(lambda: self._plan(job, call, children))
        if all(await asyncio.gather(*work)):
            await self._patiently(lambda: self._store.finish_job(job, clears_notes=ended))

    async def _plan(
        self, job: Job, call: Call | None, children: Mapping[str, Child]
    ) -> tuple[bool, list[Awaitable[bool]]]:
        """Whether the task has ended, and the job's parts. They may wait for days, so the task is let go."""
        if not (found := await self._store.load([job.task_id])):
            return False, []
        head, fold = found[0].head, Fold.restore(found[0].snapshot, found[0].tail)
        ended, agent = head.epoch == job.epoch and head.state in TERMINAL, self._agents.get(job.agent_id)
        if agent is None:
            return ended, []
        if job.takeovers >= JOB_TAKEOVERS:
            log.error(
                "A task's clean-up is given up, after %d processes failed at it", job.takeovers, extra=_about(head)
            )
            return ended, []
        saved, call = Saved.read(await read_notes(self._store, head.id, fold)), call or Call({}, scope=head.scope)
        work: list[Awaitable[bool]] = []
        if job.tells_hook and agent.cancel_hook:
            task = fill(pb.Task(), fold.snapshot(head.seq))
            work.append(_tell(agent, Cancellation(task, saved.state, bool(job.was_running), call, saved.has_started)))
        for step in saved.steps.values():
            if step.alive:
                child = _reach(agent, step, call, children)
                work.append(self._tend(job, head, child.step if child else step, child, ended))
        return ended, work

    async def _tend(self, job: Job, head: Head, step: Step, child: Child | None, ended: bool) -> bool:
        """Cancels a child that nobody will come back for, or else waits for its result. False if we shut down first."""
        unwanted, pause, problem, quiet_until = ended or step.unwanted, JOB_PAUSE_SECONDS[0], "", 0.0
        if step.needs_input and not unwanted:
            return True
        while child is not None:
            waited = (now() - head.updated) / 1e6
            try:
                if await (self._call_off(job, step, child, waited) if unwanted else self._collect(job, step, child)):
                    return True
            except (RemoteError, TimeoutError) as error:
                problem = str(error) or "it did not answer in time"
                if (unwanted and waited > JOB_SECONDS) or getattr(error, "reason", "") in _FINAL:
                    break
                if time.monotonic() >= quiet_until:
                    quiet_until, verb = time.monotonic() + REMINDER_SECONDS, "canceled" if unwanted else "read"
                    log.warning("A delegated task could not be %s yet: %a", verb, problem, extra=_about(head))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), pause)
                return False
            pause = min(pause * 2, JOB_PAUSE_SECONDS[1])
            if not ended and not await self._still_parked(job):
                return True  # the task's next rest brings a job of its own
        problem = problem or "the agent has no Delegate of its name"
        if unwanted:
            log.error("The delegated task %a may be left running: %a", step.task_id, problem, extra=_about(head))
        else:
            log.warning("The delegated task %a is no longer followed: %a", step.task_id, problem, extra=_about(head))
        return True

    async def _call_off(self, job: Job, step: Step, child: Child, waited: float) -> bool:
        # A message that was on its way when its sender died may still arrive.
        if not (await child.call_off() or step.task_id or waited > DELEGATE_CANCEL_SECONDS):
            return False
        if step.unwanted:  # and so the task may go on, and should not try again
            step.alive = False
            await self._patiently(lambda: self._store.put_notes(job.task_id, job.epoch, dict([step.note()])))
        return True

    async def _collect(self, job: Job, step: Step, child: Child) -> bool:
        if not await self._still_parked(job):
            return True
        if (result := await child.look()) is not None and len(result) <= self._limits.task_bytes:
            notes = dict([step.note(), (RESULT + step.name, result)])
            await self._patiently(lambda: self._store.put_notes(job.task_id, job.epoch, notes))
        return step.needs_input or not step.alive

    async def _still_parked(self, job: Job) -> bool:
        return any(head.epoch == job.epoch for head in await self._patiently(lambda: self._store.heads([job.task_id])))

    async def _patiently(self, operation: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await operation()
            except StoreDown as error:
                self._setbacks.add(error)
            await asyncio.sleep(_REREAD_SECONDS)


def _reach(agent: Agent, step: Step, call: Call, children: Mapping[str, Child]) -> Child | None:
    if step.name in children:  # it has the run's own copy of the step, and perhaps the call's credentials
        return children[step.name]
    namesakes = agent.delegates.get(step.delegate, [])
    return namesakes[min(step.namesake, len(namesakes) - 1)].child(step, call.joined_headers()) if namesakes else None


async def _tell(agent: Agent, cancellation: Cancellation) -> bool:
    assert agent.cancel_hook
    try:
        await agent.cancel_hook(cancellation)
    except (Exception, SystemExit) as error:
        report_failure(agent, error, cancellation.task_id)
    return True


def _about(head: Head) -> dict[str, str]:
    return {"task_id": head.id}
