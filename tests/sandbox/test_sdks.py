"""The official SDKs, unmodified and validating strictly where they can."""

import io
import json

import anthropic
import openai
import pydantic
import pytest
from google.genai import errors, types
from openai.types.chat import ChatCompletion

from modelgate.sandbox import answer_to, embedding_of
from tests.sandbox.wire import jsonl

PROMPT = "What is the capital of Peru?"
ANSWER = answer_to(PROMPT)
ASKED = [{"role": "user", "content": PROMPT}]
CITY = {"type": "object", "properties": {"city_name": {"type": "string"}}, "required": ["city_name"]}


class Place(pydantic.BaseModel):
    place_name: str
    people: int


class Atlas(pydantic.BaseModel):
    places: list[Place]
    note: str | None


async def test_openai_runs_a_batch_and_cleans_up(gpt, box):
    body = {"model": "m", "messages": ASKED}
    line = {"method": "POST", "url": "/v1/chat/completions"}
    data = jsonl([line | {"custom_id": "a", "body": body}, line | {"custom_id": "b", "body": body | {"top_k": 1}}])
    file = await gpt.files.create(
        file=("in.jsonl", data), purpose="batch", expires_after={"anchor": "created_at", "seconds": 3600}
    )
    assert (file.bytes, file.expires_at - file.created_at) == (len(data), 3600)
    batch = await gpt.batches.create(
        input_file_id=file.id, endpoint=line["url"], completion_window="24h", metadata={"tag": "t1"}
    )
    assert (batch.status, box.openai.batches[0].label) == ("validating", "t1")
    batch = await gpt.batches.retrieve(batch.id)
    assert (batch.status, batch.request_counts.completed, batch.request_counts.failed) == ("completed", 1, 1)
    good = json.loads((await gpt.files.content(batch.output_file_id)).text)["response"]["body"]
    assert ChatCompletion.model_validate(good).choices[0].message.content == ANSWER
    bad = json.loads((await gpt.files.content(batch.error_file_id)).text)["response"]["body"]
    assert bad["error"]["param"] == "top_k"
    with pytest.raises(openai.ConflictError):
        await gpt.batches.cancel(batch.id)
    for stored in [each async for each in gpt.files.list(limit=2)]:
        assert (await gpt.files.retrieve(stored.id)) == stored
        assert (await gpt.files.delete(stored.id)).deleted
    assert box.openai.files == []


async def test_anthropic_runs_a_batch_and_deletes_it_once_ended(claude, box):
    box.anthropic.batch_seconds = None
    params = {"model": "m", "max_tokens": 99, "messages": ASKED}
    requests = {"a": params, "b": params | {"stream": True}, "c": params}
    batches = claude.messages.batches
    batch = await batches.create(requests=[{"custom_id": key, "params": each} for key, each in requests.items()])
    box.anthropic.batches[0].run(items=2)
    assert (await batches.retrieve(batch.id)).request_counts.processing == 3
    with pytest.raises(anthropic.BadRequestError):
        await batches.delete(batch.id)
    assert (await batches.cancel(batch.id)).processing_status == "canceling"
    results = {line.custom_id: line.result async for line in await batches.results(batch.id)}
    assert {key: result.type for key, result in results.items()} == {"a": "succeeded", "b": "errored", "c": "canceled"}
    assert results["a"].message.content[0].text == ANSWER
    await batches.delete(batch.id)
    with pytest.raises(anthropic.NotFoundError):
        await batches.retrieve(batch.id)


async def test_gemini_runs_a_batch_from_a_file_sent_in_chunks(gemini, box):
    data = jsonl([{"key": "a", "request": {"contents": [{"parts": [{"text": "x" * 9_000_000}, {"text": PROMPT}]}]}}])
    file = await gemini.files.upload(file=io.BytesIO(data), config={"mime_type": "jsonl", "display_name": "t1"})
    assert [call.operation for call in box.gemini.calls] == ["upload_start", "upload", "upload"]
    assert [each.size_bytes async for each in await gemini.files.list()] == [len(data)]
    job = await gemini.batches.create(model="m", src=file.name, config={"display_name": "t1"})
    job = await gemini.batches.get(name=job.name)
    assert (job.state, job.display_name) == ("JOB_STATE_SUCCEEDED", "t1")
    line = json.loads(await gemini.files.download(file=job.dest.file_name))
    assert types.GenerateContentResponse.model_validate(line["response"]).text == ANSWER
    for refused in (gemini.files.get, gemini.files.delete):
        with pytest.raises(errors.ClientError, match="40 characters"):
            await refused(name=job.dest.file_name)
    await gemini.files.delete(name=file.name)
    await gemini.batches.delete(name=job.name)
    assert (box.gemini.files, box.gemini.batches[0].deleted) == ([], True)


@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_gemini_runs_inline_batches(gemini):
    job = await gemini.batches.create(model="m", src=[{"contents": PROMPT, "metadata": {"key": "a"}}])
    [item] = (await gemini.batches.get(name=job.name)).dest.inlined_responses
    assert (item.response.text, item.metadata) == (ANSWER, {"key": "a"})
    source = {"inlined_requests": {"contents": ["a", "b"], "config": {"output_dimensionality": 3}}}
    job = await gemini.batches.create_embeddings(model="m", src=source)
    items = (await gemini.batches.get(name=job.name)).dest.inlined_embed_content_responses
    assert [item.response.embedding.values for item in items] == [embedding_of("a", 3), embedding_of("b", 3)]


async def test_lists_page_newest_first(wires, gpt, claude, gemini):
    ids = {kind: [(await wire.create("a")).id for _ in range(5)][::-1] for kind, wire in wires.items()}
    assert [each.id async for each in gpt.batches.list(limit=2)] == ids["openai"]
    assert [each.id async for each in claude.messages.batches.list(limit=2)] == ids["anthropic"]
    newer = await claude.messages.batches.list(limit=2, before_id=ids["anthropic"][3])
    assert [each.id for each in newer.data] == ids["anthropic"][1:3]
    names = [each.name async for each in await gemini.batches.list(config={"page_size": 2})]
    assert names == [f"batches/{each}" for each in ids["gemini"]]


async def test_openai_chat_streams_and_loops_through_a_tool(gpt):
    async with gpt.chat.completions.stream(
        model="m", messages=ASKED, n=2, stream_options={"include_usage": True}
    ) as stream:
        final = await stream.get_final_completion()
    assert [choice.message.content for choice in final.choices] == [ANSWER] * 2
    assert final.usage.prompt_tokens == 7
    tools = [{"type": "function", "function": {"name": "find", "parameters": CITY}}]
    async with gpt.chat.completions.stream(model="m", messages=ASKED, tools=tools) as stream:
        final = await stream.get_final_completion()
    [call] = final.choices[0].message.tool_calls
    assert (json.loads(call.function.arguments), final.usage) == ({"city_name": ANSWER}, None)
    history = [*ASKED, final.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "Lima"}]
    reply = await gpt.chat.completions.create(model="m", messages=history, tools=tools)
    assert reply.choices[0].message.content == ANSWER


async def test_openai_responses_stream_and_loop_through_a_tool(gpt):
    async with gpt.responses.stream(model="m", input=PROMPT) as stream:
        assert "".join([each.delta async for each in stream if each.type == "response.output_text.delta"]) == ANSWER
    tools = [{"type": "function", "name": "find", "parameters": CITY, "strict": False}]
    async with gpt.responses.stream(model="m", input=ASKED, tools=tools) as stream:
        [call] = (await stream.get_final_response()).output
    history = [*ASKED, call, {"type": "function_call_output", "call_id": call.call_id, "output": "Lima"}]
    assert (await gpt.responses.create(model="m", input=history, tools=tools)).output_text == ANSWER
    scripted = await gpt.responses.create(model="m", input="[sandbox: searches=2 thoughts=9 refusal]", stream=True)
    done = [each.item.type async for each in scripted if each.type == "response.output_item.done"]
    assert done == ["reasoning", "web_search_call", "web_search_call", "message"]


async def test_anthropic_streams_and_loops_through_a_tool(claude):
    prompt = "Think. [sandbox: thoughts=50]"
    asked = [{"role": "user", "content": prompt}]
    options = {"model": "m", "max_tokens": 999, "tools": [{"name": "find", "input_schema": CITY}]}
    async with claude.messages.stream(messages=asked, **options) as stream:
        first = await stream.get_final_message()
    thinking, call = first.content
    assert (first.stop_reason, thinking.type, call.input) == ("tool_use", "thinking", {"city_name": answer_to(prompt)})
    assert first.usage.output_tokens > 50
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Lima"}
    history = [*asked, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    async with claude.messages.stream(messages=history, **options) as stream:
        assert await stream.get_final_text() == answer_to(prompt)


async def test_gemini_streams_and_wants_its_thought_signature_back(gemini):
    chunks = [each async for each in await gemini.models.generate_content_stream(model="m", contents=PROMPT)]
    assert "".join(chunk.text for chunk in chunks) == ANSWER
    assert chunks[-1].usage_metadata.candidates_token_count == 13
    config = {"tools": [{"function_declarations": [{"name": "find", "parameters": CITY}]}]}
    first = await gemini.models.generate_content(model="m", contents=PROMPT, config=config)
    assert first.function_calls[0].args == {"city_name": ANSWER}
    turn = first.candidates[0].content
    history = [PROMPT, turn, types.Part.from_function_response(name="find", response={"city": "Lima"})]
    assert (await gemini.models.generate_content(model="m", contents=history, config=config)).text == ANSWER
    turn.parts[0].thought_signature = None
    with pytest.raises(errors.ClientError, match="thought_signature"):
        await gemini.models.generate_content(model="m", contents=history, config=config)


async def test_all_give_the_same_value_for_a_schema(gpt, claude, gemini):
    expected = Atlas(places=[Place(place_name=ANSWER, people=1)], note=ANSWER)
    chat = await gpt.chat.completions.parse(model="m", messages=ASKED, response_format=Atlas)
    assert chat.choices[0].message.parsed == expected
    assert (await gpt.responses.parse(model="m", input=PROMPT, text_format=Atlas)).output_parsed == expected
    message = await claude.messages.parse(model="m", max_tokens=999, messages=ASKED, output_format=Atlas)
    assert message.parsed_output == expected
    config = {"response_mime_type": "application/json", "response_schema": Atlas}
    assert (await gemini.models.generate_content(model="m", contents=PROMPT, config=config)).parsed == expected


async def test_all_stop_at_the_output_cap(gpt, claude, gemini):
    [choice] = (await gpt.chat.completions.create(model="m", messages=ASKED, max_completion_tokens=2)).choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER[:8], "length")
    message = await claude.messages.create(model="m", messages=ASKED, max_tokens=2)
    assert (message.usage.output_tokens, message.stop_reason) == (2, "max_tokens")
    reply = await gemini.models.generate_content(model="m", contents=PROMPT, config={"max_output_tokens": 2})
    assert (reply.text, reply.candidates[0].finish_reason) == (ANSWER[:8], "MAX_TOKENS")


async def test_embeddings_agree_in_every_encoding(gpt, gemini):
    expected = [embedding_of("a"), embedding_of("b")]
    assert len(expected[0]) == 1536
    floats = await gpt.embeddings.create(model="m", input=["a", "b"], encoding_format="float")
    assert [each.embedding for each in floats.data] == expected
    # The SDK asks for base64 by default, which its own strict validation refuses.
    lenient = openai.AsyncOpenAI(base_url=gpt.base_url, api_key=gpt.api_key)
    async with lenient:
        assert [
            each.embedding for each in (await lenient.embeddings.create(model="m", input=["a", "b"])).data
        ] == expected
    reply = await gemini.models.embed_content(model="m", contents=["a", "b"])
    assert [each.values for each in reply.embeddings] == expected


async def test_moderation_flags_only_what_it_is_told_to(gpt):
    reply = await gpt.moderations.create(input=["fine", "[sandbox: blocked]"])
    assert [result.flagged for result in reply.results] == [False, True]


async def test_a_wrong_key_is_refused(box, gpt, claude, gemini):
    for provider in box.providers.values():
        provider.api_key = "another"
    with pytest.raises(openai.AuthenticationError):
        await gpt.batches.list()
    with pytest.raises(anthropic.AuthenticationError):
        await claude.messages.batches.list()
    with pytest.raises(errors.ClientError, match="API key not valid"):
        await gemini.batches.list()
