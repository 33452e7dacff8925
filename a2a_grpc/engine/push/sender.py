"""Delivers notifications: each webhook in order and at least once, and none waiting for another."""

import asyncio
import logging
import socket
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from a2a_grpc import types as pb
from a2a_grpc.engine.push.notifications import Notification, headers, notifications
from a2a_grpc.engine.push.settings import Push
from a2a_grpc.engine.push.targets import Targets
from a2a_grpc.limits import DELIVERIES, DELIVERIES_PER_HOST
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.store.base import Store, StoreDown, Webhook

log = logging.getLogger("a2a_grpc")

# For retries that have come due, and for work that other processes left.
_POLL_SECONDS = 0.25
_CLAIMS_AT_ONCE = 100


class Sender:
    def __init__(self, store: Store, settings: Push, lease: float) -> None:
        self.targets = Targets(settings.allow)
        self._store, self._settings, self._lease = store, settings, lease
        self._owner = new_id()
        self._renewed: float | None = None
        self._deliveries: dict[asyncio.Task[None], Webhook] = {}
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether the host's name is trusted

    async def dispatch(self) -> None:
        """Starts what is due, then waits until more may be."""
        due = self._store.webhooks_due
        due.clear()
        if await self._claim() < _CLAIMS_AT_ONCE:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await due.wait()

    async def _claim(self) -> int:
        owner, now = self._owner, asyncio.get_running_loop().time()
        try:
            if self._renewed is None or now - self._renewed > self._lease / 3:
                self._renewed = now
                await self._store.renew(owner, self._lease)
            room = min(DELIVERIES - len(self._deliveries), _CLAIMS_AT_ONCE)
            claimed = await self._store.claim_webhooks(owner, room)
        except Exception:
            self._drop_claims()
            raise
        for webhook in claimed if owner == self._owner else ():
            delivery = asyncio.create_task(self._deliver(webhook, owner))
            delivery.add_done_callback(self._deliveries.pop)
            self._deliveries[delivery] = webhook
        return len(claimed)

    def _drop_claims(self) -> None:
        """After a store error nobody knows which claims we hold. Under a new name, they lapse with the old lease."""
        self._owner, self._renewed = new_id(), None
        for delivery in self._deliveries:
            delivery.cancel()

    def forget(self, task_id: str, webhook_id: str) -> None:
        """Breaks off the delivery to a webhook that has been deleted."""
        for delivery, webhook in self._deliveries.items():
            if (webhook.task_id, webhook.id) == (task_id, webhook_id):
                delivery.cancel()

    async def _deliver(self, webhook: Webhook, owner: str) -> None:
        try:
            await self._deliver_range(webhook, owner)
        except Exception as error:  # the claim could not be given back
            log.error("Push delivery was broken off, and will be taken up again: %r", error)
            self._drop_claims()

    async def _deliver_range(self, webhook: Webhook, owner: str) -> None:
        store, host, failure = self._store, None, ""
        task = {"task_id": webhook.task_id}
        try:
            config = pb.TaskPushNotificationConfig.FromString(webhook.config)
            host = URL(config.url).raw_host  # the rest of a URL may be secret
            async for notification in notifications(store, webhook):
                if not await self._still_wanted(webhook):
                    return
                if failure := await self._post(webhook, config, notification):
                    break
                webhook = webhook._replace(sent=notification.seq, attempts=0)
        except StoreDown as error:  # no fault of the webhook's, so it costs no attempt
            log.error("Push delivery could not read the store, and will be retried: %r", error, extra=task)
            await store.release_webhook(webhook, owner, self._settings.first_retry)
            return
        except Exception as error:
            log.exception("A notification could not be made", extra=task)
            failure = type(error).__name__
        if failure:
            fate = await self._count_failure(webhook, owner)
            log.warning("The webhook at %s failed (%s) and %s", host, failure, fate, extra=task)
        else:
            await store.release_webhook(webhook._replace(sent=webhook.upto), owner, 0)
            store.webhooks_due.set()

    async def _count_failure(self, webhook: Webhook, owner: str) -> str:
        """Says what becomes of the webhook."""
        webhook = webhook._replace(attempts=webhook.attempts + 1)
        if webhook.attempts < self._settings.attempts:
            await self._store.release_webhook(webhook, owner, self._settings.delay(webhook.attempts))
            return "will be retried"
        if await self._still_wanted(webhook):  # removed, because going on would hide a gap
            await self._store.delete_webhook(webhook.task_id, webhook.id)
        return "is given up and removed"

    async def _still_wanted(self, webhook: Webhook) -> bool:
        return any(each.nonce == webhook.nonce for each in await self._store.webhooks(webhook.task_id))

    async def _post(self, webhook: Webhook, config: pb.TaskPushNotificationConfig, notification: Notification) -> str:
        """What went wrong, if anything."""
        url = URL(config.url)
        session = self._session(self.targets.allows_host(url.raw_host or ""))
        try:
            async with session.post(
                url, data=notification.body, headers=headers(webhook, config, notification.seq), allow_redirects=False
            ) as response:
                return "" if 200 <= response.status < 300 else f"status {response.status}"
        except aiohttp.ClientConnectorError as error:
            return error.os_error.strerror or type(error).__name__
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return type(error).__name__

    def _session(self, trusted: bool) -> aiohttp.ClientSession:
        if trusted not in self._sessions:
            self._sessions[trusted] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0,
                    limit_per_host=DELIVERIES_PER_HOST,
                    socket_factory=None if trusted else self._checked_socket,
                ),
                timeout=aiohttp.ClientTimeout(total=self._settings.timeout),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        return self._sessions[trusted]

    def _checked_socket(self, address_info: Any) -> socket.socket:
        """Judges the very address that is about to be dialled, so a name cannot resolve differently in between."""
        family, kind, protocol, _, address = address_info
        if not self.targets.allows_address(address[0]):
            raise PermissionError(13, "its address is private, and not on the allow-list")
        return socket.socket(family, kind, protocol)

    async def close(self, grace: float) -> None:
        """Sends what can be sent in time. The rest stays in the store for whichever process runs next."""
        with suppress(Exception):
            async with asyncio.timeout(grace):
                while await self._claim() or self._deliveries:
                    await asyncio.sleep(0.02)
        for delivery in self._deliveries:
            delivery.cancel()
        await asyncio.gather(*self._deliveries, return_exceptions=True)
        for session in self._sessions.values():
            await session.close()
        with suppress(Exception):
            async with asyncio.timeout(grace):
                await self._store.renew(self._owner, 0)
