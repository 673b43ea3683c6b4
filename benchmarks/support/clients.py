"""One batch from upload to download through each official SDK. Each is imported late, since that takes seconds."""

import json

from benchmarks.support.processes import wait_for


def through_openai(gateway, key, manifest, results, _model):
    import openai

    sdk = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key, max_retries=0)
    with manifest.open("rb") as content:
        endpoint = json.loads(content.readline())["url"]
        content.seek(0)
        file = sdk.files.create(file=content, purpose="batch")
    made = sdk.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")

    def ended():
        batch = sdk.batches.retrieve(made.id)
        return batch.status in ("completed", "failed") and batch

    # The finished batch is retrieved once only, since LiteLLM may price it at each retrieve.
    batch = wait_for(ended, "the batch")
    assert batch.output_file_id, batch
    with sdk.files.with_streaming_response.content(batch.output_file_id) as reply:
        reply.stream_to_file(results)


def through_anthropic(gateway, key, manifest, results, _model):
    import anthropic

    batches = anthropic.Anthropic(base_url=f"{gateway.url}/anthropic", api_key=key, max_retries=0).messages.batches
    with manifest.open("rb") as file:
        # As extra_body, since the SDK would spend minutes on checking each request's types.
        batch = batches.create(requests=[], extra_body={"requests": list(map(json.loads, file))})
    wait_for(lambda: batches.retrieve(batch.id).ended_at, "the batch")
    with results.open("wb") as file:
        file.writelines(batches.results(batch.id).http_response.iter_bytes())


def through_gemini(gateway, key, manifest, results, model):
    from google import genai

    sdk = genai.Client(api_key=key, http_options={"base_url": f"{gateway.url}/gemini"})
    file = sdk.files.upload(file=manifest, config={"mime_type": "application/jsonl"})
    batch = sdk.batches.create(model=model, src=file.name)
    wait_for(lambda: sdk.batches.get(name=batch.name).done, "the batch")
    results.write_bytes(sdk.files.download(file=sdk.batches.get(name=batch.name).dest.file_name))
