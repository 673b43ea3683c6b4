import pytest
from aiohttp import ClientResponseError

from modelgate.sandbox import Usage, answer_to


async def test_a_prompt_fails_the_given_number_of_times(wire):
    prompt = "Hello [sandbox: error=500 times=2]"
    answers = [(await wire.answers(await wire.create(prompt)))["k0"] for _ in range(3)]
    assert answers == [None, None, answer_to(prompt)]


async def test_no_credit_is_the_providers_own_error(wire):
    words = {"openai": b"insufficient_quota", "anthropic": b"API usage limits", "gemini": b"credits are depleted"}
    assert words[wire.kind] in await wire.download(await wire.create("[sandbox: no_credit]"))


async def test_usage_is_counted_in_each_providers_way(wires):
    """B5, B6"""
    prompt = "[sandbox: input_tokens=1000 cached=800 output_tokens=40 thoughts=700]"
    replies = {kind: await wire.live(prompt) for kind, wire in wires.items()}
    chat, message, content = (
        replies["openai"]["usage"],
        replies["anthropic"]["usage"],
        replies["gemini"]["usageMetadata"],
    )
    assert (chat["prompt_tokens"], chat["prompt_tokens_details"]["cached_tokens"], chat["completion_tokens"]) == (
        1000,
        800,
        740,
    )
    assert (message["input_tokens"], message["cache_read_input_tokens"], message["output_tokens"]) == (200, 800, 740)
    assert (content["promptTokenCount"], content["candidatesTokenCount"], content["thoughtsTokenCount"]) == (
        1000,
        40,
        700,
    )
    assert {wire.provider.work[0].usage for wire in wires.values()} == {Usage(200, 800, 0, 740)}


async def test_no_usage_hides_what_is_still_charged(wire):
    assert not {"usage", "usageMetadata"} & (await wire.live("[sandbox: no_usage]")).keys()
    assert wire.provider.work[0].usage.input == 5


async def test_an_image_costs_the_same_at_any_size(wires):
    wire = wires["gemini"]
    await wire.live("", contents={"parts": {"inline_data": {"mime_type": "image/png", "data": "A" * 400_000}}})
    assert wire.provider.work[0].usage.input == 258


async def test_blocks_take_each_providers_shape(wires):
    """D3"""
    replies = {kind: await wire.live("[sandbox: blocked]") for kind, wire in wires.items()}
    assert replies["openai"]["choices"][0]["finish_reason"] == "content_filter"
    assert (replies["anthropic"]["stop_reason"], replies["anthropic"]["content"]) == ("refusal", [])
    assert wires["anthropic"].provider.work[0].usage == Usage()
    assert "candidates" not in replies["gemini"]
    assert "candidatesTokenCount" not in replies["gemini"]["usageMetadata"]
    [cut] = (await wires["gemini"].live("[sandbox: empty_length]"))["candidates"]
    assert (cut["finishReason"], cut["content"]) == ("MAX_TOKENS", {"role": "model"})


@pytest.mark.parametrize("directive", ["eror=500", "error=7", "cached=-1", "delay=soon"])
async def test_a_mistyped_directive_is_refused(wire, directive):
    with pytest.raises(ClientResponseError, match="400"):
        await wire.live(f"[sandbox: {directive}]")
    assert b"Bad sandbox directive" in wire.body
