"""Plain HTTP clients with one interface, so that a test can run on all three providers."""

import json

import aiohttp


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class Wire:
    def __init__(self, provider, http):
        self.provider, self.http, self.kind = provider, http, provider.kind

    async def send(self, method, path, headers=None, **options):
        url = path if path.startswith("http") else self.provider.base_url + path
        async with self.http.request(method, url, headers=self.headers() | (headers or {}), **options) as reply:
            self.reply, self.body = reply, await reply.read()
            reply.raise_for_status()
            return self.body

    async def call(self, method, path, body=None, **options):
        return json.loads(await self.send(method, path, json=body, **options))

    async def create(self, *prompts):
        """Items are keyed k0, k1 and so on. Returns the sandbox's own record of the batch."""
        await self.submit({f"k{index}": self.request(prompt) for index, prompt in enumerate(prompts)})
        return self.provider.batches[-1]

    async def live(self, prompt, **fields):
        return await self.call("POST", self.live_path, self.request(prompt) | fields)

    async def poll(self, batch):
        return await self.call("GET", f"{self.batches}/{batch.id}")

    async def cancel(self, batch):
        return await self.call("POST", f"{self.batches}/{batch.id}{self.cancel_suffix}")

    async def listed(self):
        page = await self.call("GET", self.batches)
        return page.get("data") or page.get("operations") or []

    async def results(self, batch):
        return [json.loads(line) for line in (await self.download(batch)).splitlines()]

    async def answers(self, batch):
        """The text under each key, or None where the item has no answer."""
        return {line[self.key]: self.text(line) for line in await self.results(batch)}


class OpenAIWire(Wire):
    batches, live_path, cancel_suffix, key = "/batches", "/chat/completions", "/cancel", "custom_id"

    def headers(self):
        return {"Authorization": f"Bearer {self.provider.api_key}"}

    def request(self, prompt):
        return {"model": "m", "messages": [{"role": "user", "content": prompt}]}

    async def upload(self, data):
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", data, filename="in.jsonl")
        return json.loads(await self.send("POST", "/files", data=form))["id"]

    async def submit(self, requests, url="/v1/chat/completions"):
        rows = [{"custom_id": key, "method": "POST", "url": url, "body": body} for key, body in requests.items()]
        return await self.submit_file(jsonl(rows), url)

    async def submit_file(self, data, url="/v1/chat/completions"):
        create = {"input_file_id": await self.upload(data), "endpoint": url, "completion_window": "24h"}
        return await self.call("POST", "/batches", create | {"metadata": {"tag": "t1"}})

    async def download(self, batch):
        shown = await self.poll(batch)
        ids = filter(None, (shown["output_file_id"], shown["error_file_id"]))
        return b"".join([await self.send("GET", f"/files/{file_id}/content") for file_id in ids])

    def text(self, line):
        choices = (line["response"] or {}).get("body", {}).get("choices")
        return choices[0]["message"]["content"] if choices else None


class AnthropicWire(Wire):
    batches, live_path, cancel_suffix, key = "/v1/messages/batches", "/v1/messages", "/cancel", "custom_id"

    def headers(self):
        return {"x-api-key": self.provider.api_key, "anthropic-version": "2023-06-01"}

    def request(self, prompt):
        return {"model": "m", "max_tokens": 200, "messages": [{"role": "user", "content": prompt}]}

    async def submit(self, requests):
        rows = [{"custom_id": key, "params": body} for key, body in requests.items()]
        return await self.call("POST", self.batches, {"requests": rows})

    async def download(self, batch):
        return await self.send("GET", (await self.poll(batch))["results_url"])

    def text(self, line):
        content = line["result"].get("message", {}).get("content")
        return content[0]["text"] if content else None


class GeminiWire(Wire):
    batches, live_path, cancel_suffix, key = "/v1beta/batches", "/v1beta/models/m:generateContent", ":cancel", "key"

    def headers(self):
        return {"x-goog-api-key": self.provider.api_key}

    def request(self, prompt):
        return {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}

    async def upload(self, data):
        start = {"X-Goog-Upload-Protocol": "resumable", "X-Goog-Upload-Command": "start"}
        await self.send("POST", "/upload/v1beta/files", start, json={"file": {"display_name": "t1"}})
        last = {"X-Goog-Upload-Offset": "0", "X-Goog-Upload-Command": "upload, finalize", "x-goog-api-key": ""}
        done = await self.send("POST", self.reply.headers["x-goog-upload-url"], last, data=data)
        return json.loads(done)["file"]["name"]

    async def submit(self, requests, method="batchGenerateContent"):
        name = await self.upload(jsonl({"key": key, "request": body} for key, body in requests.items()))
        batch = {"displayName": "t1", "inputConfig": {"fileName": name}}
        return await self.call("POST", f"/v1beta/models/m:{method}", {"batch": batch})

    async def submit_inline(self, requests):
        rows = [{"request": body, "metadata": {"key": key}} for key, body in requests.items()]
        batch = {"display_name": "t1", "input_config": {"requests": {"requests": rows}}}
        return await self.call("POST", "/v1beta/models/m:batchGenerateContent", {"batch": batch})

    async def download(self, batch):
        name = (await self.poll(batch)).get("response", {}).get("responsesFile")
        return await self.send("GET", f"/download/v1beta/{name}:download?alt=media") if name else b""

    def text(self, line):
        candidates = line.get("response", {}).get("candidates")
        return candidates[0]["content"]["parts"][0]["text"] if candidates else None


WIRES = {"openai": OpenAIWire, "anthropic": AnthropicWire, "gemini": GeminiWire}
