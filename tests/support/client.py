"""Calls the gateway over HTTP, as a user's program would."""

import json
from dataclasses import dataclass
from decimal import Decimal


@dataclass
class Reply:
    status: int
    headers: dict
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


def chat(prompt, custom_id=None, **fields):
    """An item of a chat job. Its answer is capped unless `max_tokens` is None."""
    request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 100, **fields}
    return {"custom_id": custom_id or prompt, "request": request}


def chats(count, **fields):
    return [chat(f"question {number}", **fields) for number in range(count)]


def manifest(items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items).encode()


def answer(result):
    return result["response"]["choices"][0]["message"]["content"]


def total(records, field="cost"):
    return sum((Decimal(record[field]) for record in records), Decimal(0))


class Client:
    """`get`, `post`, `patch` and `delete` expect success and return the JSON; `call` returns any reply."""

    def __init__(self, session, url, secret, key_id=None):
        self.session = session
        self.url = url
        self.secret = secret
        self.key_id = key_id

    async def call(self, method, path, body=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.secret}", **(headers or {})}
        async with self.session.request(method, self.url + path, json=body, headers=headers, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def succeed(self, method, path, body=None, **options):
        reply = await self.call(method, path, body, **options)
        assert reply.status == 200, reply.content
        return reply

    async def get(self, path, **params):
        return (await self.succeed("GET", path, params=params)).json

    async def post(self, path, body=None, **options):
        return (await self.succeed("POST", path, body, **options)).json

    async def patch(self, path, **body):
        return (await self.succeed("PATCH", path, body)).json

    async def delete(self, path):
        return (await self.succeed("DELETE", path)).json

    async def all(self, path, **params):
        """Every page of a list."""
        page = await self.get(path, **params)
        return page["data"] + (await self.all(path, **{**params, "after": page["next"]}) if page["next"] else [])

    async def new_key(self, **settings):
        key = await self.post("/v1/keys", {"name": "test", **settings})
        return Client(self.session, self.url, key["api_key"], key["key_id"])

    async def money(self):
        """The balance and what is held."""
        account = await self.get("/v1/account")
        return Decimal(account["balance"]), Decimal(account["held"])

    async def draft(self, items=None, **options):
        body = {"endpoint": "chat.completions", "model": "openai", "items": items, **options}
        return Job(self, (await self.post("/v1/jobs", body))["job_id"])

    async def submit(self, items, **options):
        return await self.draft(items, submit=True, **options)

    async def try_submit(self, items, headers=None, **options):
        body = {"endpoint": "chat.completions", "model": "openai", "items": items, "submit": True, **options}
        return await self.call("POST", "/v1/jobs", body, headers)


class Job:
    def __init__(self, client, job_id):
        self.client = client
        self.id = job_id
        self.path = f"/v1/jobs/{job_id}"

    async def get(self):
        return await self.client.get(self.path)

    async def state(self):
        job = await self.get()
        return job["status"], job["waiting_reason"]

    async def counts(self):
        """Those that are not zero, but for `submitted`."""
        return {name: count for name, count in (await self.get())["counts"].items() if count and name != "submitted"}

    async def cost(self, which="settled"):
        return Decimal((await self.get())["cost"][which])

    async def append(self, content, headers=None):
        headers = {"Content-Type": "application/jsonl", **(headers or {})}
        return await self.client.call("POST", f"{self.path}/items", headers=headers, data=content)

    async def do(self, action, **body):
        return await self.client.post(f"{self.path}/{action}", body or None)

    async def retry(self, **body):
        return Job(self.client, (await self.do("retry", **body))["job_id"])

    async def items(self, **filters):
        return await self.client.all(f"{self.path}/items", **filters)

    async def results(self, **params):
        reply = await self.client.succeed("GET", f"{self.path}/results", params=params)
        return [json.loads(line) for line in reply.content.splitlines()]

    async def errors(self):
        """Each result's error class and code; None for one that completed."""
        return [
            result["error"] and (result["error"]["class"], result["error"]["code"]) for result in await self.results()
        ]
