"""The commands that call an agent."""

import typer

from a2a_grpc.cli.calling import messages, tasks, webhooks


def add_commands(app: typer.Typer) -> None:
    for command in (tasks.card, messages.send, messages.chat, tasks.get):
        app.command()(command)
    app.command("list")(tasks.list_tasks)
    for command in (tasks.watch, tasks.cancel):
        app.command()(command)
    app.add_typer(webhooks.app, name="push")
