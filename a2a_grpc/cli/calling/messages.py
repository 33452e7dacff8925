"""`send` and `chat`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from a2a_grpc.cli.calling.inputs import is_terminal, read_content, read_json, standard_input
from a2a_grpc.cli.calling.screen import Exit, Screen
from a2a_grpc.cli.calling.session import with_open_client
from a2a_grpc.errors import ConfigurationError, RemoteError, TaskFailed

if TYPE_CHECKING:
    from a2a_grpc.client.blocking import BlockingClient, BlockingRun

Task = Annotated[str, typer.Option("--task", metavar="ID", help="Answer this task.")]
Conversation = Annotated[str, typer.Option("--context", metavar="ID", help="Continue this conversation.")]
Folder = Annotated[Path | None, typer.Option("--save", metavar="FOLDER", help="Keep the result's files here.")]


@with_open_client
def send(
    client: "BlockingClient",
    screen: Screen,
    words: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="Or - for standard input.")] = None,
    file: Annotated[list[str] | None, typer.Option("--file", "-f", metavar="PATH|URL", help="Attach a file.")] = None,
    data: Annotated[list[str] | None, typer.Option("--data", "-d", metavar="JSON|@PATH", help="Attach JSON.")] = None,
    metadata: Annotated[str, typer.Option(metavar="JSON", help="The message's metadata.")] = "",
    task: Task = "",
    context: Conversation = "",
    folder: Folder = None,
    webhook: Annotated[str, typer.Option(metavar="URL", help="Have the task's events posted here.")] = "",
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the task's id and return.")] = False,
) -> Exit:
    """Send a message, and print the reply as it comes."""
    from a2a_grpc.cli.calling.results import report_waiting, show_result, show_stream

    content = read_content(words or [], file or [], data or [])
    options: Any = {"task_id": task, "context_id": context, "webhook": webhook}
    if metadata:
        options["metadata"] = read_json(metadata, "--metadata")
        if not isinstance(options["metadata"], dict):
            raise ConfigurationError("--metadata must be a JSON object")
    if no_wait:
        run = client.send(*content, wait=False, **options)
        if screen.as_json or run.message:  # a direct reply cannot be fetched later
            show_result(screen, run, folder)
        else:
            screen.line(run.task_id)
        return Exit.OK
    # An answer starts from the task as it is, so that only what follows is printed.
    stream = (client.get(task).stream_reply if task else client.stream)(*content, **options)
    show_stream(screen, stream, folder)
    return report_waiting(screen, stream)


@with_open_client
def chat(
    client: "BlockingClient", screen: Screen, task: Task = "", context: Conversation = "", folder: Folder = None
) -> Exit:
    """Talk with an agent, a line at a time. Ctrl-C cancels the running task, and Ctrl-D leaves."""
    from a2a_grpc.cli.calling.results import show_question, show_stream

    last: BlockingRun | None = client.get(task) if task else None
    if last and (last.needs_input or last.needs_auth):
        show_question(screen, last)
    code = Exit.OK
    for line in _lines():
        stream = last.stream_reply(line) if last else client.stream(line, context_id=context)
        try:
            show_stream(screen, stream, folder)
        except KeyboardInterrupt:
            if not screen.followed_task:
                raise
            last, code = client.get(screen.followed_task), Exit.TASK_FAILED
            with suppress(RemoteError):  # it may have just ended
                last = last.cancel()
            screen.note(f"task {last.task_id} is {last.state}")
        except TaskFailed as error:
            screen.note(str(error))
            last, code = stream, Exit.TASK_FAILED
        except RemoteError as error:
            if error.reason not in ("INVALID_PARAMS", "CONTENT_TYPE_NOT_SUPPORTED"):
                raise
            screen.note(str(error))  # the question still stands
            code = Exit.REFUSED
        else:
            last, code = stream, Exit.WAITING if stream.needs_input or stream.needs_auth else Exit.OK
            if stream.needs_input:
                show_question(screen, stream)
        screen.followed_task = ""
    return code


def _lines() -> Iterator[str]:
    if not (is_terminal(sys.stdin) and is_terminal(sys.stdout)):
        yield from filter(str.strip, (line.removesuffix("\n") for line in standard_input()))
        return
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` editing and history)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if (line := input("> ")).strip():
                yield line
    print()
