import json
from decimal import Decimal
from pathlib import Path

import pytest

from modelgate.sandbox import answer_to
from tests.cli.end_to_end.support import MODELS, answers, cost_of

GSM8K = Path(__file__).parents[4] / "shared" / "samples" / "gsm8k_test.jsonl"
PROMPTS = {"a": "One?", "b": "Two?"}


@pytest.mark.skipif(not GSM8K.exists(), reason="the samples are absent")
@pytest.mark.parametrize("kind", MODELS)
def test_one_manifest_of_real_problems_runs_on_each_provider(local, kind):
    problems = {f"gsm-{n}": json.loads(line)["question"] for n, line in enumerate(GSM8K.read_bytes().splitlines())}
    for other in MODELS.keys() - {kind}:
        del local.env[f"{other.upper()}_API_KEY"]

    job = local.json("run", local.manifest(problems), "--model", MODELS[kind], "--yes")

    results = local.results()
    assert len(results) == 1319
    assert list(answers(results).items()) == [(key, answer_to(text)) for key, text in problems.items()]
    assert 0 < cost_of(results) == Decimal(job["cost"]["settled"]) == Decimal(job["bill"]["settled"])
    assert Decimal(job["cost"]["held"]) == 0
    assert local.json("audit") == {"ok": True, "problems": []}


def test_a_run_asks_and_then_shows_the_bill(remote):
    run = remote.answer("y", "run", remote.manifest(PROMPTS))
    assert "Quote for 2 items" in run.stderr
    assert "2 completed" in run.stdout
    assert f"{cost_of(remote.results()):.10f} USD" in run.stdout
    assert sorted(path.name for path in remote.folder.iterdir()) == ["in.jsonl", "in.results.jsonl"]


def test_a_quote_that_is_not_accepted_leaves_nothing_and_can_be_accepted_later(remote):
    file = remote.manifest(PROMPTS)
    assert "declined" in remote.answer("n", "run", file, status=1).stderr
    assert "Add --yes" in remote.run("run", file, status=1).stderr
    assert "max_cost" in remote.run("run", file, "--yes", "--max-cost", "0.0000001", status=1).stderr
    assert remote.jobs() == []
    assert Decimal(remote.api("GET", "/v1/account")["available"]) == 100

    remote.run("run", file, "--yes", "--max-cost", "1")


def test_items_that_did_not_complete_give_status_3(remote):
    run = remote.run("run", remote.manifest({**PROMPTS, "c": "[sandbox: error=400]"}), "--yes", status=3)
    assert "2 completed, 1 failed" in run.stdout
    assert "1 validation" in run.stdout
    assert [result["status"] for result in remote.results()] == ["completed", "completed", "failed"]


def test_every_bad_line_is_named_and_no_draft_stays(remote):
    path = remote.folder / remote.manifest(PROMPTS)
    good = path.read_text().splitlines()[0]
    streaming = good.replace('"a"', '"[red]\\u001b[2J"').replace('"max_tokens"', '"stream": true, "max_tokens"')
    path.write_text("\n".join(["{oops", good, streaming, good]))

    errors = remote.run("run", path, "--yes", status=1).stderr

    assert "line 1: This line is not valid JSON" in errors
    assert r"line 3, id '[red]\x1b[2J', field request.stream" in errors
    assert "line 4, id 'a', field custom_id" in errors
    assert remote.jobs() == []


def test_the_endpoint_comes_from_the_first_line(remote):
    params = {"model": MODELS["anthropic"], "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
    (remote.folder / "in.jsonl").write_text("\ufeff\n" + json.dumps({"custom_id": "a", "params": params}))
    result = json.loads(remote.run("run", "in.jsonl", "--yes", "--output", "-").stdout)
    assert result["response"]["content"][0]["text"] == answer_to("Hi")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["in.jsonl", "--output", "nowhere/out.jsonl"], "Cannot write nowhere/out.jsonl"),
        (["in.jsonl", "--output", "."], "it is a folder"),
        (["in.jsonl", "--output", "link.jsonl"], "would overwrite the input"),
        (["absent.jsonl"], "Cannot read absent.jsonl"),
        (["empty.jsonl"], "holds no requests"),
    ],
)
def test_unusable_files_are_refused_before_paying(remote, arguments, cause):
    (remote.folder / "link.jsonl").symlink_to(remote.manifest(PROMPTS))
    (remote.folder / "empty.jsonl").touch()
    assert cause in remote.run("run", *arguments, "--yes", status=1).stderr
    assert remote.jobs() == []


def test_with_no_key_it_says_which_variables_to_set(bare):
    errors = bare.run("run", bare.manifest(PROMPTS), "--yes", status=1).stderr
    assert "OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY" in errors
    assert "MODELGATE_URL" in errors
