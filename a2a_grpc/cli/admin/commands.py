"""The commands of `admin`."""

import inspect
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from a2a_grpc.cli import units
from a2a_grpc.cli.calling.screen import Exit, Screen
from a2a_grpc.cli.calling.session import AS_JSON, TaskId
from a2a_grpc.errors import A2AError, ConfigurationError, TaskNotFound, Unavailable
from a2a_grpc.limits import STORE_URL

if TYPE_CHECKING:
    from a2a_grpc.store.base import Head
    from a2a_grpc.store.sql import SqlStore

app = typer.Typer(no_args_is_help=True, help="Work on the store itself, across callers and beside live servers.")

AgentId = Annotated[str | None, typer.Option(metavar="ID", help="Only this agent's.")]
Tenant = Annotated[str | None, typer.Option(metavar="ID", help="Only this tenant's.")]
Caller = Annotated[str | None, typer.Option(metavar="ID", help="Only this caller's: its id, or as `tasks` shows it.")]
ContextId = Annotated[str | None, typer.Option(metavar="ID", help="Only this context's.")]
Age = Annotated[float | None, typer.Option(parser=units.seconds, metavar="TIME", help="By its latest status.")]
Limit = Annotated[int, typer.Option(min=1, max=2**31, help="The most to print.")]


@app.callback()
def _choose_store(
    invocation: typer.Context,
    store: Annotated[str, typer.Option(envvar="A2A_STORE", help="sqlite:///PATH or postgresql://...")] = STORE_URL,
) -> None:
    invocation.obj = store


@asynccontextmanager
async def _connected(url: str, *, migrates: bool = False) -> AsyncIterator["SqlStore"]:
    from a2a_grpc.store import create_store
    from a2a_grpc.store.sql import SqlStore

    if not isinstance(store := create_store(url), SqlStore):
        raise ConfigurationError("a memory store is out of reach of other processes")
    store.keys.logs_missing = False
    try:
        await store.connect(migrates=migrates)
    except ConfigurationError as error:
        if isinstance(error.__context__, ConnectionError):
            raise Unavailable(str(error)) from None
        raise
    try:
        yield store
    finally:
        await store.close()


def _command(work: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Makes a command of a function that takes a connected store, a Screen and its own options."""

    async def perform(url: str, screen: Screen, given: dict[str, Any]) -> None:
        if "" in (given.get(name) for name in ("task", "webhook", "context", "caller", "agent")):
            raise ConfigurationError("an id cannot be empty; the caller of anonymous tasks is -")
        if re.search("[\ud800-\udfff]", "".join(map(str, (url, *given.values())))):
            raise ConfigurationError("an argument is not valid UTF-8")
        async with _connected(url, migrates=work is migrate) as store:
            await work(store, screen, **given)

    def run(invocation: typer.Context, as_json: bool, **given: Any) -> None:
        import asyncio

        screen = Screen(as_json)
        try:
            return asyncio.run(perform(invocation.obj, screen, given))
        except (ConfigurationError, UnicodeError) as error:
            screen.error("USAGE", str(error))
            raise typer.Exit(Exit.USAGE) from None
        except A2AError as error:
            if isinstance(error.__cause__, ConfigurationError):  # a missing key, which servers treat as an outage
                screen.error("USAGE", str(error.__cause__))
                raise typer.Exit(Exit.USAGE) from None
            screen.error(error.reason, ": ".join(filter(None, (str(error), str(error.__cause__ or "")))))
            raise typer.Exit(Exit.UNREACHABLE if isinstance(error, Unavailable) else Exit.REFUSED) from None

    own = list(inspect.signature(work).parameters.values())[2:]
    first = inspect.Parameter("invocation", AS_JSON.kind, annotation=typer.Context)
    run.__signature__, run.__annotations__ = inspect.Signature([first, *own, AS_JSON]), {}  # type: ignore[attr-defined]
    app.command(work.__name__, help=work.__doc__)(run)
    return work


def _print(screen: Screen, rows: Sequence[dict[str, Any]]) -> None:
    if screen.as_json:
        for row in rows:
            screen.json(row)
    elif rows:
        screen.table([[name.upper() for name in rows[0]], *([str(value) for value in row.values()] for row in rows)])


async def _head(store: "SqlStore", task: str) -> "Head":
    for head in await store.heads([task]):
        return head
    raise TaskNotFound(f"task {task} was not found")


@_command
async def tasks(
    store: "SqlStore", screen: Screen, agent: AgentId = None, tenant: Tenant = None, caller: Caller = None,
    context: ContextId = None, older_than: Age = None, newer_than: Age = None, limit: Limit = 50,
    state: Annotated[str, typer.Option(help="Only those in this state, such as working or input-required.")] = "",
) -> None:  # fmt: skip
    """List the tasks of all callers, the latest first."""
    from a2a_grpc.cli.admin.selection import END_OF_TIME, Selection, pages
    from a2a_grpc.cli.admin.views import task_row
    from a2a_grpc.protocol.ids import now
    from a2a_grpc.protocol.machine import TRANSITIONS, state_name
    from a2a_grpc.store.base import Query

    states = {state_name(each): each for each in TRANSITIONS}
    if (name := state.upper().replace("-", "_")) and name not in states:
        raise ConfigurationError(f"the state must be one of {', '.join(states)}")
    since = 0 if newer_than is None else int(max(now() - newer_than * 1e6, 0))
    until = END_OF_TIME if older_than is None else int(max(now() - older_than * 1e6, 0))
    selection, found = Selection(agent, tenant, caller, context), []
    scopes = None if selection == Selection() else await selection.scopes(store)
    async with aclosing(pages(store, scopes, Query("", context or "", states.get(name, 0), since), until)) as matches:
        async for page in matches:
            found += page
            if len(found) >= limit:
                break
    _print(screen, [task_row(head) for head in found[:limit]])


@_command
async def show(
    store: "SqlStore", screen: Screen, task: TaskId,
    content: Annotated[bool, typer.Option("--content", help="Include the text and data of the events.")] = False,
) -> None:  # fmt: skip
    """Show a task with its events and webhooks."""
    from a2a_grpc.cli.admin.views import task_row, timeline, webhook_row
    from a2a_grpc.engine.reading import find

    stored = await find(store, (await _head(store, task)).scope, task)
    row, events = task_row(stored.head), await timeline(store, stored, content)
    hooks = [webhook_row(store, each) for each in await store.webhooks(task)]
    for rows in [[row | {"events": events, "webhooks": hooks}]] if screen.as_json else [[row], events, hooks]:
        _print(screen, rows)


@_command
async def cancel(store: "SqlStore", screen: Screen, task: TaskId) -> None:
    """Cancel a task, as its caller could."""
    from a2a_grpc.auth.call import Call
    from a2a_grpc.cli.admin.ending import bare_engine
    from a2a_grpc.cli.admin.views import task_row

    async with bare_engine(store) as engine:
        await engine.cancel(Call({}, scope=(await _head(store, task)).scope), task)
    _print(screen, [task_row(await _head(store, task))])


@_command
async def erase(
    store: "SqlStore", screen: Screen, task: Annotated[str | None, typer.Option(metavar="ID", help="One task.")] = None,
    context: ContextId = None, caller: Caller = None, agent: AgentId = None, tenant: Tenant = None,
    wait: Annotated[float, typer.Option(parser=units.seconds, metavar="TIME", help="For servers to clean up.")] = 30,
    yes: Annotated[bool, typer.Option("--yes", help="Erase, and do not only count.")] = False,
) -> None:  # fmt: skip
    """Erase a task, a context or all of a caller's data, for good."""
    from a2a_grpc.cli.admin import ending
    from a2a_grpc.cli.admin.selection import Selection, is_whole, pages
    from a2a_grpc.store.base import Query
    from a2a_grpc.store.upkeep import some_of

    selection = Selection(agent, tenant, caller, context)
    if selection != Selection() if task else not (context or caller):
        raise ConfigurationError("name either a --task alone, or a --context, a --caller or both")
    scopes, unclear = ({}, set()) if task else await selection.owners(store)
    # Callers choose their context ids, and each issuer its callers' ids, so either may be several parties'.
    if caller:  # an id that looks like a whole caller is never erased in that caller's place
        callers = {each.caller for each in scopes.values()} | ({caller} if is_whole(caller) else set())
        parties = {shlex.join(["--caller", each]) for each in callers}
    else:
        parties = {shlex.join(["--agent", a, "--tenant", t, "--caller", c]) for a, t, c in scopes.values()}
    if len(parties) > 1:
        raise ConfigurationError(f"that has {len(parties)} owners; say which: {some_of(parties, 10)}")

    async def find() -> AsyncIterator[list["Head"]]:
        if task:
            yield await store.heads([task])
        for scope in scopes:
            async for page in pages(store, {scope}, Query("", context or "")):
                yield page

    if not yes:
        count = sum([len(page) async for page in find()])
        raise ConfigurationError(f"that would erase {count} task{'s' * (count != 1)}; add --yes")
    _print(screen, [counts := await ending.erase(store, find, wait)])
    if task and not counts["erased"]:  # only now, so that a second try still purges what the first could not
        raise TaskNotFound(f"task {task} was not found")
    if unclear:
        advice = "look at their tasks with `tasks --caller` and `show`, and erase by digest"
        screen.error("INCOMPLETE", f"data may be left under these digests: {some_of(unclear, 100)}; {advice}")
        raise typer.Exit(Exit.REFUSED)


@_command
async def webhooks(store: "SqlStore", screen: Screen, limit: Limit = 50) -> None:
    """List the webhooks that ran out of attempts, the latest first."""
    from a2a_grpc.cli.admin.views import moment, webhook_row
    from a2a_grpc.store.survey import given_up

    _print(screen, [webhook_row(store, each) | {"since": moment(time)} for time, each in await given_up(store, limit)])


@_command
async def replay(
    store: "SqlStore", screen: Screen,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="The task's id.")] = None,
    webhook: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this one of its webhooks.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Those of every task.")] = False,
) -> None:  # fmt: skip
    """Have webhooks that ran out of attempts go on from where they stopped."""
    from a2a_grpc.store import survey

    if bool(task) == everything:
        raise ConfigurationError("name either a task or --all")
    if not (count := await survey.replay(store, task or "", webhook or "")) and task:
        raise TaskNotFound(f"task {task} has no such webhook that ran out of attempts")
    _print(screen, [{"replayed": count}])


@_command
async def migrate(store: "SqlStore", screen: Screen) -> None:
    """Create the store, or bring it to this release's format."""
    from a2a_grpc.store.schema import MIGRATIONS

    _print(screen, [{"format": len(MIGRATIONS)}])


@_command
async def copy(
    store: "SqlStore", screen: Screen,
    target: Annotated[str, typer.Argument(metavar="URL", help="An empty PostgreSQL store, made by `migrate`.")],
) -> None:  # fmt: skip
    """Copy a SQLite store that no server is using to PostgreSQL."""
    from a2a_grpc.store import upkeep
    from a2a_grpc.store.sqlite import SqliteStore

    if not isinstance(store, SqliteStore) or not target.startswith("postgres"):
        raise ConfigurationError("a copy goes from a SQLite --store to a PostgreSQL URL")
    async with _connected(target) as other:
        _print(screen, [{"table": name, "rows": rows} for name, rows in (await upkeep.copy(store, other)).items()])


@_command
async def encrypt(store: "SqlStore", screen: Screen) -> None:
    """Encrypt all private values with the first key in A2A_STORE_KEYS, so that the others can be dropped."""
    import os

    from a2a_grpc.store import keys, upkeep

    if not os.environ.get(keys.VARIABLE):
        raise ConfigurationError(f"{keys.VARIABLE} is not set")
    _print(screen, [{"rewritten": await upkeep.encrypt(store), "key": store.keys.sealing_id or "none"}])
