import json
import signal
import stat

import pytest

from tests.cli.end_to_end.support import finish, http, read_until, variables_in


def test_the_first_start_keeps_its_secrets_in_a_private_file(bare):
    server = bare.start("serve", "--port", 0)
    log = read_until(server.stderr, '"listening"')
    path = bare.folder / ".local/share/modelgate/credentials.env"
    secrets = variables_in(path.read_text())
    url = json.loads(log.splitlines()[-1])["url"]

    assert http("GET", f"{url}/v1/account", key=secrets["MODELGATE_API_KEY"])["currency"] == "USD"
    assert http("GET", f"{url}/v1/admin/audit", key=secrets["MODELGATE_ADMIN_TOKEN"])["ok"]
    server.send_signal(signal.SIGTERM)
    rest = finish(server)

    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(path) in log
    assert not any(secret in log + rest.stdout + rest.stderr for secret in secrets.values())


def test_a_terminal_is_shown_the_first_credentials(bare):
    with bare.terminal() as (user, screen):
        server = bare.start("serve", "--port", 0, "--data", "data", stderr=screen)
        shown = b""
        while b"listening" not in shown:
            shown += user.read(10_000)
        server.send_signal(signal.SIGINT)
        finish(server)
    secrets = variables_in((bare.folder / "data/credentials.env").read_text())
    assert [secret.encode() in shown for secret in secrets.values()] == [True, True]


def test_an_unknown_setting_is_named(bare):
    (bare.folder / "bad.toml").write_text("[jobs]\npol_min_seconds = 1\n")
    assert "jobs.pol_min_seconds: unknown setting" in bare.run("serve", "--config", "bad.toml", status=1).stderr


@pytest.mark.parametrize("command", ["serve", "sandbox"])
def test_a_port_in_use_is_a_plain_error(bare, served, command):
    assert "Cannot listen on" in bare.run(command, "--port", served.rpartition(":")[2], status=1).stderr


def test_the_demo_leaves_the_users_keys_and_data_alone_and_can_stay_up(local, openai):
    (local.folder / "tmp").mkdir()
    theirs = {"MODELGATE_DATABASE_URL": "sqlite:///theirs.db", "MODELGATE_DATA": "theirs", "MODELGATE_CONFIG": "absent"}
    local.env |= {**theirs, "TMPDIR": str(local.folder / "tmp")}
    demo = local.start("demo", "--keep")
    shown = read_until(demo.stdout, "MODELGATE_ADMIN_TOKEN")
    assert all(text in shown for text in ("simulated", "Quote for 6 items", "6 completed", "Audit ok", "/console"))

    local.env |= variables_in(shown)
    newest, *earlier = (job["status"] for job in local.json("jobs", "list")["data"])
    assert newest in ("queued", "running") and set(earlier) == {"completed", "completed_with_errors"}
    demo.send_signal(signal.SIGINT)
    finish(demo)

    assert openai.batches() == []
    assert [path.name for path in local.folder.rglob("*")] == ["tmp"]
