"""Encrypts the secrets that must be stored."""

import base64

from cryptography.fernet import Fernet, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Column, Connection, LargeBinary, select, update

from modelgate.store.schema import metadata


def sealed(name: str, nullable: bool = False) -> Column[bytes]:
    """A column of encrypted values. Declaring it this way is what gets it encrypted anew when the key changes."""
    return Column(name, LargeBinary, nullable=nullable, info={"sealed": True})


class Vault:
    def __init__(self, secret_key: str, old_secret_key: str | None = None) -> None:
        self._keys = MultiFernet([_derive(key) for key in (secret_key, old_secret_key) if key])

    def seal(self, plain: bytes) -> bytes:
        return self._keys.encrypt(plain)

    def open(self, token: bytes) -> bytes:
        return self._keys.decrypt(token)

    def reseal_all(self, conn: Connection) -> None:
        """Encrypt every stored secret with the current key."""
        for table in metadata.sorted_tables:
            for column in (column for column in table.columns if column.info.get("sealed")):
                keys = table.primary_key.columns
                for token, *key in conn.execute(select(column, *keys).where(column.is_not(None))).all():
                    row = [name == value for name, value in zip(keys, key, strict=True)]
                    conn.execute(update(table).where(*row, column == token).values({column: self._keys.rotate(token)}))


def _derive(secret_key: str) -> Fernet:
    key = HKDF(SHA256(), length=32, salt=None, info=b"modelgate stored secrets").derive(secret_key.encode())
    return Fernet(base64.urlsafe_b64encode(key))
