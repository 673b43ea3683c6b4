"""What the first start makes: a secret key, an admin token, and the tenant `default` with its key."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from cryptography.fernet import InvalidToken
from sqlalchemy import Column, Connection, Table, insert, select

from modelgate.accounts.keys import issue_key
from modelgate.accounts.tenants import create_tenant
from modelgate.settings import CREDENTIALS_FILE, Environment, SettingsError
from modelgate.store.schema import Name, metadata
from modelgate.store.vault import Vault, sealed

SECRET_KEY_FILE = "secret.key"

# In the database, so that every node has the same.
gateway_secrets = Table("gateway_secrets", metadata, Column("name", Name, primary_key=True), sealed("value"))


def secret_key(environment: Environment, data: Path) -> str:
    if environment.secret_key:
        return environment.secret_key.get_secret_value()
    with _private_file(data / SECRET_KEY_FILE) as file:
        if not (key := file.read().strip()):
            key = secrets.token_urlsafe(48)
            file.write(key + "\n")
    return key


def set_up(
    conn: Connection, vault: Vault, environment: Environment, data: Path, now: float
) -> tuple[str, dict[str, str]]:
    """Returns the admin token, and the credentials that were made just now. Runs under the migration's lock."""
    try:
        stored = {name: vault.open(value).decode() for name, value in conn.execute(select(gateway_secrets))}
    except InvalidToken:
        raise SettingsError(
            "The secret key is not the one that this database was set up with. "
            "To change it, give the former one as MODELGATE_OLD_SECRET_KEY."
        ) from None
    if environment.old_secret_key:
        vault.reseal_all(conn)

    def store(name: str, value: str) -> None:
        stored[name] = value
        conn.execute(insert(gateway_secrets).values(name=name, value=vault.seal(value.encode())))

    made = {}
    if "key_check" not in stored:
        store("key_check", "A start that can read this has the right secret key.")
        create_tenant(conn, "default", {"credit_limit": None}, now)
        _, made["MODELGATE_API_KEY"] = issue_key(conn, "default", {"name": "owner", "owner": True}, now)
    if not environment.admin_token and "admin_token" not in stored:
        store("admin_token", f"mga-{secrets.token_urlsafe(32)}")
        made["MODELGATE_ADMIN_TOKEN"] = stored["admin_token"]
    if made:
        # Before the commit: a crash must not leave a key that nobody was told. Later lines replace earlier ones.
        with _private_file(data / CREDENTIALS_FILE) as file:
            file.writelines(f"{name}={value}\n" for name, value in made.items())
    return environment.admin_token.get_secret_value() if environment.admin_token else stored["admin_token"], made


@contextmanager
def _private_file(path: Path) -> Iterator[TextIO]:
    """Open to read from the start and write at the end, by one process at a time and no other user."""
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        yield file
        file.flush()
        os.fsync(file.fileno())
