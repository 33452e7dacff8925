"""`push`, which manages a task's webhooks."""

from typing import TYPE_CHECKING, Annotated

import typer

from a2a_grpc.cli.calling.screen import Screen
from a2a_grpc.cli.calling.session import TaskId, with_open_client

if TYPE_CHECKING:
    from a2a_grpc import types as pb
    from a2a_grpc.client.blocking import BlockingClient

app = typer.Typer(no_args_is_help=True, help="Manage the webhooks to which a task's events are posted.")

WebhookId = Annotated[str, typer.Argument(metavar="ID", help="The webhook's id.")]


def _show(screen: Screen, configs: "list[pb.TaskPushNotificationConfig]") -> None:
    from a2a_grpc.protocol.wire.protojson import to_json

    if screen.as_json:
        for config in configs:
            screen.json(to_json(config))
    else:
        screen.table((config.id, config.url) for config in configs)


@app.command()
@with_open_client
def add(
    client: "BlockingClient",
    screen: Screen,
    task: TaskId,
    url: Annotated[str, typer.Argument(metavar="URL", help="Where to post.")],
    webhook_token: Annotated[str, typer.Option(envvar="A2A_WEBHOOK_TOKEN", help="Sent with each post.")] = "",
    webhook_auth: Annotated[
        str, typer.Option(envvar="A2A_WEBHOOK_AUTH", help="Each post's Authorization, such as 'Bearer abc'.")
    ] = "",
) -> None:
    """Add a webhook."""
    from a2a_grpc import types as pb

    config = pb.TaskPushNotificationConfig(url=url, token=webhook_token)
    if webhook_auth:
        config.authentication.scheme, _, config.authentication.credentials = webhook_auth.partition(" ")
    _show(screen, [client.add_webhook(task, config)])


@app.command("list")
@with_open_client
def list_webhooks(client: "BlockingClient", screen: Screen, task: TaskId) -> None:
    """List a task's webhooks."""
    _show(screen, client.webhooks(task))


@app.command()
@with_open_client
def get(client: "BlockingClient", screen: Screen, task: TaskId, webhook: WebhookId) -> None:
    """Show one webhook."""
    _show(screen, [client.get_webhook(task, webhook)])


@app.command()
@with_open_client
def remove(client: "BlockingClient", screen: Screen, task: TaskId, webhook: WebhookId) -> None:
    """Remove a webhook."""
    client.remove_webhook(task, webhook)
