import signal
from decimal import Decimal

from modelgate.sandbox import answer_to
from tests.cli.end_to_end.support import MODELS, answers, cost_of, eventually, finish, read_until

PROMPTS = {"a": "One?", "b": "Two?"}
ANSWERS = {key: answer_to(prompt) for key, prompt in PROMPTS.items()}


def test_the_same_input_is_paid_for_once_unless_fresh(remote):
    first = remote.json("run", remote.manifest(PROMPTS), "--yes")

    again = remote.run("run", remote.manifest(PROMPTS, name="renamed.jsonl"))
    assert f"Rejoining job {first['job_id']}" in again.stderr
    assert remote.results("renamed.results.jsonl") == remote.results()
    assert len(remote.jobs()) == 1

    fresh = remote.json("run", "in.jsonl", "--yes", "--fresh")
    assert remote.json("run", "in.jsonl")["job_id"] == fresh["job_id"] != first["job_id"]
    remote.run("run", "in.jsonl", "--yes", "--model", MODELS["gemini"])
    assert len(remote.jobs()) == 3


def test_an_embedded_run_is_rejoined_after_kill_9(local, openai):
    openai.set(batch_seconds=None)
    run = local.start("run", local.manifest(PROMPTS), "--yes")
    (batch,) = eventually(openai.batches)
    run.kill()
    run.wait()
    openai.end(batch)

    assert "Rejoining job" in local.run("run", "in.jsonl", "--yes").stderr
    assert answers(local.results()) == ANSWERS
    assert len(openai.batches()) == 1
    assert local.json("audit")["ok"]


def test_a_draft_is_rejoined_after_kill_9_at_the_question(remote):
    with remote.terminal() as (_, stdin):
        run = remote.start("run", remote.manifest(PROMPTS), stdin=stdin)
        read_until(run.stderr, "To hold")
        run.kill()
        run.wait()
    (draft,) = remote.jobs()

    job = remote.json("run", "in.jsonl", "--yes")
    assert (job["job_id"], job["counts"]["submitted"]) == (draft["job_id"], 2)


def test_a_rejoined_draft_obeys_the_new_max_cost(remote):
    with remote.terminal() as (_, stdin):
        run = remote.start("run", remote.manifest(PROMPTS), stdin=stdin)
        read_until(run.stderr, "To hold")
        run.send_signal(signal.SIGINT)
        assert "Nothing was held" in finish(run, 1).stderr

    assert "max_cost" in remote.run("run", "in.jsonl", "--yes", "--max-cost", "0.0000001", status=1).stderr
    assert remote.jobs() == []


def test_ctrl_c_says_how_to_rejoin_or_cancel(remote, openai):
    openai.set(batch_seconds=None)
    run = remote.start("run", remote.manifest(PROMPTS), "--yes")
    read_until(run.stderr, "0/2 running")
    run.send_signal(signal.SIGINT)

    said = finish(run, 1).stderr
    (job,) = remote.jobs()
    assert job["status"] == "running"
    assert "goes on" in said
    assert "run the same command again" in said
    assert f"modelgate jobs cancel {job['job_id']}" in said
    openai.end(*openai.batches())


def test_commands_that_start_together_share_one_job(remote, openai):
    file = remote.manifest(PROMPTS)
    for run in [remote.start("run", file, "--yes") for _ in range(4)]:
        finish(run)
    assert len(remote.jobs()) == len(openai.batches()) == 1
    assert answers(remote.results()) == ANSWERS


def test_an_erased_job_does_not_overwrite_its_results(remote):
    job_id = remote.json("run", remote.manifest(PROMPTS), "--yes")["job_id"]
    assert "Nothing was erased" in remote.run("jobs", "erase", job_id, status=1).stderr
    assert remote.json("jobs", "erase", job_id, "--yes")["content_erased"]

    assert "--fresh" in remote.run("run", "in.jsonl", "--yes", status=1).stderr
    assert "left as it is" in remote.run("jobs", "results", job_id, "-o", "in.results.jsonl", status=1).stderr
    assert answers(remote.results()) == ANSWERS


def test_a_rejoined_job_takes_in_its_retries(remote):
    prompts = {"a": "One?", "b": f"{remote.folder.name} [sandbox: error=400 times=1]"}
    job_id = remote.json("run", remote.manifest(prompts), "--yes", status=3)["job_id"]
    retry = remote.json("jobs", "retry", job_id, "--error-class", "validation")

    job = remote.json("run", "in.jsonl")

    assert (job["job_id"], [each["job_id"] for each in job["retries"]]) == (job_id, [retry["job_id"]])
    assert job["bill"]["counts"]["completed"] == 2
    spent = 100 - Decimal(remote.api("GET", "/v1/account")["balance"])
    assert Decimal(job["bill"]["settled"]) == cost_of(remote.results()) == spent
