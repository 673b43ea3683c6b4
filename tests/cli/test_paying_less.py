"""`run --reuse` and `jobs estimate`."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from modelgate.sandbox import answer_to
from tests.support.client import chat, chats, manifest, total

GSM8K = Path(__file__).parents[3] / "shared" / "samples" / "gsm8k_test.jsonl"


@pytest.mark.skipif(not GSM8K.exists(), reason="the samples are absent")
async def test_a_second_run_on_a_table_with_ten_new_rows_pays_for_ten(shell, remote):
    table = shell.folder / "problems.jsonl"
    table.write_bytes(GSM8K.read_bytes())
    run = ("run", table.name, "--prompt", "{{ question }}", "--model", "openai", "--max-tokens", 100, "--yes")
    assert (await shell(*run)).status == 0
    table.write_bytes(manifest({"question": f"What is {n} and {n}?"} for n in range(10)) + GSM8K.read_bytes())
    balance, _ = await remote.acme.money()
    await remote.admin.post("/v1/admin/tenants/acme/adjustments", {"amount": str(Decimal("0.005") - balance)})
    assert (await shell(*run)).status == 1

    second = await shell(*run, "--reuse")

    assert second.status == 0 and "1,319 items, free" in second.err and "1,319 items, free" in second.out
    rows = [json.loads(line) for line in (shell.folder / "problems.results.jsonl").read_bytes().splitlines()]
    assert [Decimal(row["cost"]) > 0 for row in rows] == [True] * 10 + [False] * 1319
    assert all(answer_to(row["question"]) in row.values() for row in rows)
    assert await remote.acme.money() == (Decimal("0.005") - total(rows), 0)
    assert len(remote.sandbox.providers["openai"].work) == 1329


async def test_an_estimate_compares_models_and_folds_those_that_fail_alike(shell, remote):
    (shell.folder / "in.jsonl").write_bytes(manifest([chat("a", model="unknown"), chat("b", n=2)]))
    shown = await shell("jobs", "estimate", "in.jsonl")
    assert shown.status == 0 and "Batch expected" in shown.out and "\nopenai " in shown.out
    [reason] = [line for line in shown.out.splitlines() if "several answers" in line]
    assert "line 2" in reason and shown.out.count("does not serve") == 1
    assert await remote.acme.all("/v1/jobs") == []
    assert (await shell("jobs", "estimate", "in.jsonl", "--model", "anthropic")).status == 1


async def test_a_table_and_a_draft_of_the_same_requests_have_the_same_estimate(shell, remote):
    (shell.folder / "in.csv").write_text("text\nquestion 0\nquestion 1\n")
    options = ("--model", "gemini", "--model", "gpt-4o-mini", "--json")
    table = await shell("jobs", "estimate", "in.csv", "--prompt", "{{ text }}", "--max-tokens", 100, *options)
    draft = await shell("jobs", "estimate", (await remote.acme.draft(chats(2))).id, *options)
    assert table.json == draft.json
    assert [row["model"] for row in table.json["models"]] == ["gpt-4o-mini", "gemini"]
