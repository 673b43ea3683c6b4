"""A load generator and an upstream, both so thin that what stands between them is what gets measured.

`python -m benchmarks.support.traffic PORT` runs the upstream.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter

import httptools
import uvloop

STREAM_CHUNKS = 20
CHUNK_SECONDS = 0.05
LAST_ANSWER_SECONDS = 300
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}
USAGE = {"prompt_tokens": 20, "completion_tokens": 20, "total_tokens": 40}


def _event(choices, **more):
    chunk = {**HEAD, "object": "chat.completion.chunk", "choices": choices, **more}
    return b"data: %b\n\n" % json.dumps(chunk).encode()


def _chunked(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


_choice = {"index": 0, "message": {"role": "assistant", "content": "word " * STREAM_CHUNKS}, "finish_reason": "stop"}
_answer = json.dumps({**HEAD, "object": "chat.completion", "choices": [_choice], "usage": USAGE}).encode()
WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(_answer), _answer)
STREAM_START = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
WORD = _chunked(_event([{"index": 0, "delta": {"content": "word "}, "finish_reason": None}]))
_last = _event([{"index": 0, "delta": {}, "finish_reason": "stop"}]) + _event([], usage=USAGE) + b"data: [DONE]\n\n"
STREAM_END = _chunked(_last) + _chunked(b"")


class Upstream(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._body = transport, []
        self.on_body = self._body.append
        self._parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_complete(self):
        is_stream = re.search(rb'"stream": ?true', b"".join(self._body))
        self._body.clear()
        self._transport.write(STREAM_START if is_stream else WHOLE)
        if is_stream:
            self._talk(STREAM_CHUNKS)

    def _talk(self, left):
        if not self._transport.is_closing():
            self._transport.write(WORD if left else STREAM_END)
            if left:
                asyncio.get_running_loop().call_later(CHUNK_SECONDS, self._talk, left - 1)


class Caller(asyncio.Protocol):
    """Sends the same request again whenever its answer is whole, until the deadline."""

    def __init__(self, request, deadline, seconds, statuses):
        self._request, self._deadline, self._seconds, self._statuses = request, deadline, seconds, statuses
        self._body = []
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self._transport = transport
        self._send()

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_complete(self):
        self._seconds.append(time.perf_counter() - self._sent_at)
        status = self._parser.get_status_code()
        is_wrong = status == 200 and b"".join(self._body).count(b"word ") != STREAM_CHUNKS
        self._statuses["wrong answer" if is_wrong else status] += 1
        self._body.clear()
        self._sent_at = None
        if time.perf_counter() < self._deadline:
            self._send()
        else:
            self._transport.close()

    def connection_lost(self, _):
        self._statuses["cut"] += self._sent_at is not None
        self.closed.set_result(None)

    def _send(self):
        self._sent_at = time.perf_counter()
        self._transport.write(self._request)


def load(url, headers, body, connections, seconds):
    """How long each chat call took, sorted. Any that did not succeed is an error."""
    port, content = int(url.rpartition(":")[2]), json.dumps(body, separators=(",", ":"))
    headers = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(content), **headers}
    lines = ["POST /v1/chat/completions HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    request, taken, statuses = "\r\n".join([*lines, "", content]).encode(), [], Counter()

    async def call_until(deadline):
        connect = asyncio.get_running_loop().create_connection
        _, caller = await connect(lambda: Caller(request, deadline, taken, statuses), "127.0.0.1", port)
        await caller.closed

    async def run():
        async with asyncio.timeout(seconds + LAST_ANSWER_SECONDS):
            await asyncio.gather(*(call_until(time.perf_counter() + seconds) for _ in range(connections)))

    uvloop.run(run())
    if set(+statuses) - {200, 202}:
        raise RuntimeError(f"Some calls failed: {dict(+statuses)}")
    return sorted(taken)


def chat(words=15, **fields):
    return {
        "model": HEAD["model"],
        "messages": [{"role": "user", "content": "word " * words}],
        "max_tokens": 50,
        **fields,
    }


def percentile(ordered, percent):
    return ordered[len(ordered) * percent // 100]


async def _serve(port):
    server = await asyncio.get_running_loop().create_server(Upstream, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
