"""`modelgate run TABLE`, as a real process."""

import asyncio
import json
import os
import signal
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from modelgate.sandbox import answer_to, embedding_of
from tests.sheets.support import column, loaded, saved
from tests.support.client import total

GSM8K = Path(__file__).parents[3] / "shared/samples/gsm8k_test.jsonl"
ASK = ("--model", "openai", "--prompt", "Say {{ text }}")


@pytest.fixture
def database_url():
    """The command holds no query of its own."""


@pytest.fixture
async def run(world, acme, tmp_path):
    """Gives the exit status and standard error. `until` stops the command with Ctrl-C."""
    await world.start(jobs={"poll_min_seconds": 0.001, "poll_max_seconds": 0.001})
    (tmp_path / "in.csv").write_text("zip,text\n00501,a\n10001,b\n")

    async def command(*arguments, until=lambda: False):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "modelgate", "run", "--yes", *arguments),
            cwd=tmp_path,
            env={**os.environ, "MODELGATE_URL": world.url, "MODELGATE_API_KEY": acme.secret},
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        ending = asyncio.ensure_future(process.communicate())
        while not (await asyncio.wait([ending], timeout=0.1))[0]:
            await world.wait(0.01)
            if until():
                process.send_signal(signal.SIGINT)
                await ending
        return process.returncode, ending.result()[1].decode()

    return command


@pytest.mark.skipif(not GSM8K.exists(), reason="the samples are not here")
@pytest.mark.parametrize("form", ["jsonl", "csv", "xlsx", "parquet"])
async def test_real_questions_get_the_same_answers_in_every_format(run, acme, tmp_path, form):
    rows = loaded(GSM8K.read_bytes(), "jsonl")
    (tmp_path / f"maths.{form}").write_bytes(GSM8K.read_bytes() if form == "jsonl" else saved(rows, form))
    status, said = await run(f"maths.{form}", "--model", "openai", "--prompt", "{{ question }}")
    assert status == 0 and "'answer_2'" in said, said
    found = loaded((tmp_path / f"maths.results.{form}").read_bytes(), form)
    assert [{name: row[name] for name in ("question", "answer")} for row in found] == rows
    assert column(found, "answer_2") == [answer_to(row["question"]) for row in rows]
    assert await acme.money() == (100 - sum(Decimal(str(cost)) for cost in column(found, "cost")), 0)


async def test_the_same_command_rejoins_its_job_and_another_prompt_does_not(run, world, acme, tmp_path):
    provider = world.sandbox.openai
    provider.batch_seconds = None
    status, said = await run("in.csv", *ASK, until=lambda: provider.batches)
    assert status == 1 and "run the same command again" in said
    provider.batch_seconds = 0
    status, said = await run("in.csv", *ASK, "-o", "out.jsonl")
    assert status == 0 and "Rejoining job" in said and len(provider.batches) == 1
    found = loaded((tmp_path / "out.jsonl").read_bytes(), "jsonl")
    assert [(row["zip"], row["answer"]) for row in found] == [
        ("00501", answer_to("Say a")),
        ("10001", answer_to("Say b")),
    ]
    assert await acme.money() == (100 - total(found), 0)

    assert (await run("in.csv", *ASK, "--system", "Be brief", "--max-tokens", "50", "--limit", "1"))[0] == 0
    (sent,) = provider.batches[1].requests()
    assert '"Be brief"' in json.dumps(sent) and '"max_completion_tokens": 50' in json.dumps(sent)


async def test_answers_stay_beside_their_rows_with_no_stored_results_and_an_edited_file(run, world, tmp_path):
    await world.admin.patch("/v1/admin/tenants/acme", storage="metadata")
    texts = [f"t{number}" for number in range(20)]
    texts[3], texts[7] = "[sandbox: error=500 times=1]", "[sandbox: error=400]"
    (tmp_path / "in.csv").write_bytes(saved([{"text": text} for text in texts], "csv"))
    await world.start(jobs={"poll_min_seconds": 0.001, "poll_max_seconds": 0.001, "retry_backoff_seconds": 0})

    def edit():
        if world.sandbox.openai.batches:
            (tmp_path / "in.csv").write_text("text\nother\n")

    assert (await run("in.csv", *ASK, until=edit))[0] == 3
    found = loaded((tmp_path / "in.results.csv").read_bytes(), "csv")
    assert column(found, "answer") == ["" if "400" in text else answer_to(f"Say {text}") for text in texts]
    assert found[7]["status"] == "failed" and found[7]["error"].startswith("validation: ")


async def test_an_embedding_model_writes_parquet(run, tmp_path):
    status, said = await run("in.csv", "--model", "text-embedding-3-small", "--prompt", "{{ text }}")
    assert status == 0, said
    first, _ = loaded((tmp_path / "in.results.parquet").read_bytes(), "parquet")
    assert first["zip"] == "00501" and first["answer"] == embedding_of("a", len(first["answer"])) != []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("in.csv", "--model", "openai", "--prompt", "{{ body }}"), "The columns are 'zip', 'text'."),
        (("in.csv", "--model", "openai"), "need --prompt"),
        (("in.csv", "--model", "nothing", "--prompt", "{{ text }}"), "There is no model 'nothing'"),
        (("in.csv", *ASK, "--endpoint", "embeddings", "-o", "out.csv"), "Embeddings go to Parquet"),
        (("late.csv", *ASK), "Row 902 has a value in column 3"),
        (("twins.csv", *ASK, "--id-column", "id"), "on line 4 is used by line 2"),
    ],
)
async def test_a_refusal_comes_before_any_money_is_held(run, acme, tmp_path, arguments, message):
    (tmp_path / "late.csv").write_text("id,text\n" + "1,a\n" * 900 + "2,b,c\n")
    (tmp_path / "twins.csv").write_text("id,text\n1,a\n\n1,b\n")
    status, said = await run(*arguments)
    assert status == 1 and message in said, said
    assert await acme.all("/v1/jobs") == [] and await acme.money() == (100, 0)
