"""Receivers on loopback, and what the tests of callbacks share."""

import asyncio
import json
from dataclasses import dataclass

from aiohttp import web

from modelgate.accounts.access import Owner
from modelgate.callbacks.courier import Courier
from modelgate.callbacks.guard import Guard, look_up
from modelgate.callbacks.outbox import EndedRequest, report_requests
from modelgate.callbacks.sender import DEADLINE_SECONDS, open_sender

LOOPBACK = {"allow_hosts": ["127.0.0.1"]}


@dataclass
class Call:
    at: float
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)


class Receiver:
    """Answers from `script`, then with `usual`. An answer is a status, or a coroutine function of the request."""

    def __init__(self, clock, tls=None):
        self.clock = clock
        self.tls = tls
        self.calls = []
        self.script = []
        self.usual = 200
        self.connections = 0
        self.port = 0
        self._called = asyncio.Condition()

    async def start(self):
        self._server = web.Server(self._receive, handler_cancellation=True)
        self._listener = await asyncio.get_running_loop().create_server(
            self._accept, "127.0.0.1", self.port, ssl=self.tls
        )
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}/hook"

    async def stop(self):
        self._listener.close()
        await self._server.shutdown(0.01)

    async def subscribe(self, client, path="/v1/callback", **settings):
        """Returns the secret, if the callback is new."""
        return (await client.succeed("PUT", path, {"url": self.url, **settings})).json.get("secret")

    async def has_calls(self, count):
        async with asyncio.timeout(30), self._called:
            await self._called.wait_for(lambda: len(self.calls) >= count)

    def take(self):
        """The kind and data of each event since the last time."""
        calls, self.calls = self.calls, []
        return sorted(((call.event["event"], call.event["data"]) for call in calls), key=lambda event: event[0])

    def _accept(self):
        self.connections += 1
        return self._server()

    async def _receive(self, request):
        self.calls.append(Call(self.clock(), request.path, request.headers, await request.content.read()))
        async with self._called:
            self._called.notify_all()
        answer = self.script.pop(0) if self.script else self.usual
        return web.Response(status=answer) if isinstance(answer, int) else await answer(request)


async def hang(request):
    await asyncio.Event().wait()


def reply(status, **options):
    async def answer(request):
        return web.Response(status=status, **options)

    return answer


def redirect(status, location):
    return reply(status, headers={"Location": location})


async def deliver(world, after=0, deadline_seconds=DEADLINE_SECONDS, resolve=look_up):
    """Let time pass, take the background steps, and make every attempt that is due."""
    await world.wait(after)
    guard = Guard(world.gate.config.callbacks.allow_hosts, resolve)
    async with open_sender(guard, deadline_seconds) as sender:
        await Courier(world.gate, sender).deliver_due()


async def send_test(client):
    """Returns the event's path."""
    return f"/v1/events/{(await client.post('/v1/callback/test'))['event_id']}"


async def errors(client, path):
    return [attempt["error"] for attempt in (await client.get(path))["attempts"]]


async def end_requests(world, count=1, tenant="acme", customer_id=None, **fields):
    owner = Owner(tenant, "key_1", None, None, customer_id)
    fields = {"status": "completed", "response_status": 200, "response": b'{"text": "the answer"}', **fields}
    ended = [EndedRequest(f"req_{number}", owner, **fields) for number in range(count)]
    await world.gate.db.write(report_requests, world.gate.vault, ended, world.clock())
