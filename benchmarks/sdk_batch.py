"""One billed batch through each official SDK, upload to download, beside the same job on the native routes.

python -m benchmarks.sdk_batch --items 50000
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import anthropic
import openai
from google import genai

from benchmarks.batch import run_job
from benchmarks.support import processes
from benchmarks.support.manifests import write_manifest
from benchmarks.support.processes import ADMIN_TOKEN, MODELS, call


def wait_for(has_ended):
    while not has_ended():
        time.sleep(0.25)


def bodies_in(manifest):
    with manifest.open("rb") as file:
        for line in map(json.loads, file):
            system, user = (message["content"] for message in line["body"].pop("messages"))
            yield line["custom_id"], line["body"], system, user


def through_native(gateway, key, manifest):
    results = manifest.with_name("results.jsonl")
    run_job(gateway, key, manifest, results)
    return results.read_bytes().count(b'"status":"completed"')


def through_openai(gateway, key, manifest):
    sdk = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key)
    with manifest.open("rb") as content:
        file = sdk.files.create(file=content, purpose="batch")
    batch = sdk.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")
    wait_for(lambda: sdk.batches.retrieve(batch.id).status in ("completed", "failed"))
    return sdk.files.content(sdk.batches.retrieve(batch.id).output_file_id).content.count(b'"status_code":200')


def through_anthropic(gateway, key, manifest):
    batches = anthropic.Anthropic(base_url=f"{gateway.url}/anthropic", api_key=key).messages.batches
    requests = [
        {"custom_id": name, "params": {**body, "system": system, "messages": [{"role": "user", "content": user}]}}
        for name, body, system, user in bodies_in(manifest)
    ]
    # As extra_body, since the SDK would spend minutes on checking each request's types.
    batch = batches.create(requests=[], extra_body={"requests": requests})
    wait_for(lambda: batches.retrieve(batch.id).ended_at)
    return sum(line.result.type == "succeeded" for line in batches.results(batch.id))


def through_gemini(gateway, key, manifest):
    sdk, path = genai.Client(api_key=key, http_options={"base_url": f"{gateway.url}/gemini"}), manifest.with_name("g")
    with path.open("w") as lines:
        for name, body, system, user in bodies_in(manifest):
            request = {
                "systemInstruction": {"parts": [{"text": system}]},
                "contents": [{"role": "user", "parts": [{"text": user}]}],
                "generationConfig": {"maxOutputTokens": body["max_tokens"]},
            }
            lines.write(json.dumps({"key": name, "request": request}, ensure_ascii=False) + "\n")
    file = sdk.files.upload(file=path, config={"mime_type": "application/jsonl"})
    batch = sdk.batches.create(model=body["model"], src=file.name)
    wait_for(lambda: sdk.batches.get(name=batch.name).done)
    return sdk.files.download(file=sdk.batches.get(name=batch.name).dest.file_name).count(b'"response":')


WAYS = {"native": through_native, "openai": through_openai, "anthropic": through_anthropic, "gemini": through_gemini}


def measure(folder, way, options):
    manifest, model = folder / "manifest.jsonl", MODELS.get(options.provider or way, MODELS["openai"])
    with (
        processes.sandbox_server(folder) as sandbox,
        processes.gateway_server(folder, processes.provider_variables(sandbox)) as gateway,
    ):
        key = processes.new_tenant(gateway)
        # A first, small job loads the price list, which a running gateway has done already.
        for items in 10, options.items:
            write_manifest(manifest, items, model, options.line_bytes)
            before = gateway.cpu_seconds()
            assert WAYS[way](gateway, key, manifest) == items
        cpu = gateway.cpu_seconds() - before
        print(f"{way:9} on {model}: gateway CPU {cpu:.2f} s, {cpu / items * 1e6:.1f} µs an item, ", end="")
        print(f"peak memory {gateway.peak_mib():.0f} MiB")
        assert call(f"{gateway.url}/v1/admin/audit", ADMIN_TOKEN)["ok"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--line-bytes", type=int, default=1000)
    parser.add_argument("--through", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--provider", choices=MODELS, help="default: each SDK's own")
    options = parser.parse_args()
    os.sched_setaffinity(0, processes.OTHER_CORES)
    for way in options.through:
        with tempfile.TemporaryDirectory(prefix="modelgate-benchmark-") as folder:
            measure(Path(folder), way, options)


if __name__ == "__main__":
    main()
