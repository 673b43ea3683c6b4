"""The command as a real process, against a gateway and a sandbox that run inside the test."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass

import pytest

from tests.support.world import ADMIN_TOKEN, open_world


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "MODELGATE_DATA": str(folder / "own-data")}
        self.env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        self.started = []

    async def start(self, *arguments):
        command = [sys.executable, "-m", "modelgate", *map(str, arguments)]
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
        self.started.append(await asyncio.create_subprocess_exec(*command, cwd=self.folder, env=self.env, **streams))
        return self.started[-1]

    async def __call__(self, *arguments):
        process = await self.start(*arguments)
        out, err = await process.communicate()
        return Ended(process.returncode, out.decode(), err.decode())


@pytest.fixture
async def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for process in shell.started:
        if process.returncode is None:
            process.kill()
            await process.wait()


@pytest.fixture
async def remote(shell, tmp_path_factory):
    """A world whose time passes by itself. The shell has the owner key of its tenant `acme`."""
    async with open_world(tmp_path_factory.mktemp("remote")) as world:
        tenant = await world.admin.post("/v1/admin/tenants", {"id": "acme"})
        await world.credit("acme", 100)
        world.acme = world.client(tenant["api_key"], tenant["key_id"])
        shell.env |= {
            "MODELGATE_URL": world.url,
            "MODELGATE_API_KEY": tenant["api_key"],
            "MODELGATE_ADMIN_TOKEN": ADMIN_TOKEN,
        }
        is_over = asyncio.Event()

        async def pass_time():
            while not is_over.is_set():
                await world.wait(1)
                await asyncio.sleep(0.05)

        passing = asyncio.create_task(pass_time())
        yield world
        is_over.set()
        await passing
        await world.assert_audit_is_clean()
