import csv
import io
import json
import sqlite3
from contextlib import closing
from decimal import Decimal

from tests.cli.end_to_end.support import cost_of, eventually, finish, read_until

ODD_IDS = {'two\n"lines"': "One?", "\x1b]0;title\x07\x9b2J": "Two?"}


def test_a_job_is_listed_shown_and_exported(remote):
    job = remote.json("run", remote.manifest(ODD_IDS), "--yes")
    job_id, settled = job["job_id"], job["cost"]["settled"]

    assert remote.run("jobs", "list").stdout.splitlines()[1].split()[:4] == [job_id, "completed", "2/2", settled]
    assert remote.json("jobs", "list", "--status", "running") == {"data": [], "next": None}
    assert remote.json("jobs", "watch", job_id) == remote.api("GET", f"/v1/jobs/{job_id}")
    lines = remote.run("jobs", "results", job_id).stdout.split("\n")[:-1]
    assert list(map(json.loads, lines)) == remote.results()
    records = csv.DictReader(io.StringIO(remote.run("jobs", "usage", job_id).stdout))
    assert cost_of(records) == Decimal(settled)


def test_users_text_stays_text_on_a_terminal(remote):
    job_id = remote.json("run", remote.manifest(ODD_IDS), "--yes")["job_id"]
    draft = remote.api("POST", "/v1/jobs", {"endpoint": "messages", "model": "[/bold]:smile:\x1b[2J\u202e"})

    assert r"[/bold]:smile:\x1b[2J\u202e" in remote.run("jobs", "show", draft["job_id"]).stdout
    with remote.terminal() as (user, screen):
        finish(remote.start("jobs", "usage", job_id, stdout=screen))
        assert rb"\x1b]0;title\x07\x9b2J" in user.read(10_000)


def test_mistakes_are_plain_errors(remote):
    assert "no such job" in remote.run("jobs", "show", "job_nope?x", status=1).stderr
    remote.env["MODELGATE_API_KEY"] = "wrong"
    run = remote.run("jobs", "list", "--json", status=1)
    assert (run.stdout, run.stderr[:6]) == ("", "Error:")
    del remote.env["MODELGATE_ADMIN_TOKEN"]
    assert "Set MODELGATE_ADMIN_TOKEN" in remote.run("audit", status=1).stderr


def test_an_embedded_gateway_moves_jobs_only_for_commands_that_need_it(local, openai):
    openai.set(batch_seconds=None, cancel_seconds=3600)
    run = local.start("run", local.manifest({"a": "One?"}), "--yes")
    read_until(run.stderr, "0/1 running")
    eventually(openai.batches)
    run.terminate()
    finish(run, 1)
    calls = openai.state()["calls"]

    (job,) = local.json("jobs", "list")["data"]
    assert openai.state()["calls"] == calls

    assert "the provider is still cancelling" in local.run("jobs", "cancel", job["job_id"]).stdout
    assert openai.state()["calls"]["cancel"] == calls.get("cancel", 0) + 1


def test_the_audit_fails_when_the_books_are_wrong(bare):
    bare.env["XDG_DATA_HOME"] = str(bare.folder / "xdg")
    assert "Audit ok" in bare.run("audit").stdout
    with closing(sqlite3.connect(bare.folder / "xdg/modelgate/modelgate.db")) as db, db:
        db.execute("UPDATE tenants SET balance = 7")
    report = bare.json("audit", status=1)
    assert not report["ok"]
    assert report["problems"]
