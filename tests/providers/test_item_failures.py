"""Result lines and ended batches that hold no answer."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from modelgate.providers.base import Failure


def openai_rejected(status, **error):
    return "openai", {"response": {"status_code": status, "body": {"error": error}}, "error": None}


def openai_not_run(code):
    return "openai", {"response": None, "error": {"code": code, "message": "Why."}}


def anthropic(kind, message="Why.", **more):
    error = {"type": "error", "error": {"type": kind, "message": message, **more}}
    return "anthropic", {"result": {"type": "errored", "error": error}}


def gemini(code, message="Why."):
    return "gemini", {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("result", "error_class", "code"),
    [
        (openai_rejected(400, code="invalid_prompt"), "safety", "invalid_prompt"),
        (openai_rejected(400, code="bio_policy"), "safety", "bio_policy"),
        (openai_rejected(400, code="billing_hard_limit_reached"), "provider_account", "billing_hard_limit_reached"),
        (openai_rejected(403, code="model_not_found"), "validation", "model_not_found"),
        (openai_rejected(429, code="rate_limit_exceeded"), "rate_limit", "rate_limit_exceeded"),
        (openai_rejected(429, code="new_reason", type="insufficient_quota"), "provider_account", "new_reason"),
        (openai_rejected(500, type="server_error"), "provider", "server_error"),
        (openai_rejected(400, code="No file file-Ab12 here"), "validation", "http_400"),
        (openai_not_run("batch_expired"), "expired", "batch_expired"),
        (openai_not_run("batch_cancelled"), "cancelled", "batch_cancelled"),
        (openai_not_run("request_timeout"), "provider", "request_timeout"),
        (openai_not_run("something_new"), "provider", "something_new"),
        (("openai", {"response": {"status_code": 502, "body": None}}), "provider", "http_502"),
        (("openai", {"response": {"status_code": 200, "body": {}}}), "provider", "empty_result"),
        (("openai", {"response": None, "error": None}), "provider", "unreadable_result"),
        (anthropic("overloaded_error"), "provider", "overloaded_error"),
        (anthropic("api_error"), "provider", "api_error"),
        (anthropic("rate_limit_error"), "rate_limit", "rate_limit_error"),
        (anthropic("not_found_error"), "validation", "not_found_error"),
        (anthropic("request_too_large"), "validation", "request_too_large"),
        (anthropic("billing_error"), "provider_account", "billing_error"),
        (anthropic("permission_error"), "provider_account", "permission_error"),
        (anthropic("invalid_request_error", "Your credit balance is too low."), "provider_account", None),
        (anthropic("invalid_request_error", "Bad role 'Your credit balance is too low'"), "validation", None),
        (anthropic("invalid_request_error", "Output blocked by content filtering policy"), "safety", None),
        (("anthropic", {"result": {"type": "canceled"}}), "cancelled", "batch_cancelled"),
        (("anthropic", {"result": {"type": "expired"}}), "expired", "batch_expired"),
        (("anthropic", {"result": {"type": "something_new"}}), "provider", "unreadable_result"),
        (("anthropic", {"result": {"type": "succeeded", "message": None}}), "provider", "empty_result"),
        (gemini(1), "cancelled", "cancelled"),
        (gemini(3), "validation", "invalid_argument"),
        (gemini(4), "expired", "deadline_exceeded"),
        (gemini(7, "You may not access the File x or it may not exist."), "validation", "permission_denied"),
        (gemini(8, "You exceeded your current quota, check your billing details."), "rate_limit", None),
        (gemini(8, "Your prepayment credits are depleted."), "provider_account", None),
        (gemini(13), "provider", "internal"),
        (gemini(14), "provider", "unavailable"),
        (gemini(99), "provider", "provider_error"),
        (gemini(400), "validation", "http_400"),
        (("gemini", {"response": {}}), "provider", "empty_result"),
    ],
)
async def test_an_items_failure_has_its_class(result, error_class, code, connect, stub):
    kind, line = result
    failure = connect(kind, stub.url).read_line(json.dumps(line).encode())
    assert failure.error_class == error_class
    assert code in (None, failure.code)


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"[]",
        b'{"custom_id":"a","key":"a","resp',
        b'{"custom_id":7,"key":7}',
        b'{"custom_id":"\xff","key":"\xff"}',
        b'{"error":' * 20000,
    ],
    ids=["empty", "array", "cut", "number", "not utf-8", "deep"],
)
async def test_a_line_that_is_no_result_has_no_id_and_no_answer(kind, line, connect, stub):
    adapter = connect(kind, stub.url)
    assert adapter.item_id(line) is None
    assert adapter.read_line(line).code == "unreadable_result"


NAMES = "response result error type message code status details body status_code key custom_id metadata reason"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 600) | st.sampled_from(["", "errored", "succeeded", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(value=VALUES)
def test_reading_a_line_never_raises(value, connect, stub):
    wrapped = [{"error": value}, {"response": {"status_code": 400, "body": value}}]
    for line in [value, *wrapped, {"result": {"type": "errored", "error": value}}]:
        for kind in ("openai", "anthropic", "gemini"):
            adapter = connect(kind, stub.url)
            assert isinstance(adapter.read_line(json.dumps(line).encode()), Raw | Failure)
            assert isinstance(adapter.item_id(json.dumps(line).encode()), str | None)


def openai_failed(*errors):
    return "openai", {"status": "failed", "errors": {"data": list(errors)}}


def gemini_ended(state, **more):
    return "gemini", {"name": "batches/x", "metadata": {"state": state}, "done": True, **more}


@pytest.mark.parametrize(
    ("reply", "phase", "rest"),
    [
        (openai_failed({"code": "token_limit_exceeded", "line": None}), "queue_full", "rate_limit"),
        (openai_failed({"code": "billing_hard_limit_reached"}), "ended", "provider_account"),
        (openai_failed({"code": "model_not_found"}), "ended", "validation"),
        (openai_failed(), "ended", "provider"),
        (("openai", {"status": "something_new"}), "running", None),
        (("anthropic", {"id": "x", "processing_status": "something_new"}), "running", None),
        (gemini_ended("JOB_STATE_CANCELLED", error={"code": 1}), "ended", "cancelled"),
        (gemini_ended("BATCH_STATE_EXPIRED"), "ended", "expired"),
        (gemini_ended("BATCH_STATE_FAILED", error={"code": 3}), "ended", "validation"),
        (gemini_ended("BATCH_STATE_FAILED", error={"code": 8}), "queue_full", "rate_limit"),
        (gemini_ended("BATCH_STATE_FAILED"), "ended", "provider"),
        (gemini_ended("BATCH_STATE_NEW", response={"responsesFile": "files/x"}), "ended", None),
    ],
)
async def test_a_batch_says_what_became_of_items_with_no_line(reply, phase, rest, connect, stub):
    """P1, P7"""
    kind, stub.reply = reply
    progress = await connect(kind, stub.url).poll("x")
    assert (progress.phase, progress.rest and progress.rest.error_class) == (phase, rest)


async def test_a_failed_batch_blames_its_bad_lines_and_frees_the_others(connect, stub):
    kind, stub.reply = openai_failed({"code": "something_new", "message": "Not this one.", "line": 2})
    progress = await connect(kind, stub.url).poll("x")
    assert progress.bad_lines == {2: Failure("validation", "something_new", "Not this one.")}
    assert progress.rest.error_class == "provider"
