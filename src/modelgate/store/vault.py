"""Encrypts the secrets that must be stored."""

import base64

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Column, Connection, LargeBinary, select, tuple_, update

from modelgate.store.schema import metadata

RESEAL_ROWS = 100


def sealed(name: str, nullable: bool = False) -> Column[bytes]:
    """A column of encrypted values. Declaring it this way is what gets it encrypted anew when the key changes."""
    return Column(name, LargeBinary, nullable=nullable, info={"sealed": True})


class Vault:
    def __init__(self, secret_key: str, old_secret_key: str | None = None) -> None:
        self._current = _derive(secret_key)
        self._keys = MultiFernet([self._current, _derive(old_secret_key)] if old_secret_key else [self._current])

    def seal(self, plain: bytes) -> bytes:
        return self._keys.encrypt(plain)

    def open(self, token: bytes) -> bytes:
        return self._keys.decrypt(token)

    def reseal_all(self, conn: Connection) -> None:
        """Encrypt every stored secret with the current key."""
        for table in metadata.sorted_tables:
            for column in (column for column in table.columns if column.info.get("sealed")):
                self._reseal(conn, column)

    def _reseal(self, conn: Connection, column: Column[bytes]) -> None:
        keys = column.table.primary_key.columns
        first_page = select(column, *keys).where(column.is_not(None)).order_by(*keys).limit(RESEAL_ROWS)
        page = first_page
        while rows := conn.execute(page).all():
            for token, *key in rows:
                # Rows that are done stay unlocked: every node of a rolling restart comes this way.
                if not self._is_current(token):
                    row = [name == value for name, value in zip(keys, key, strict=True)]
                    anew = update(column.table).where(*row, column == token)
                    conn.execute(anew.values({column: self._keys.rotate(token)}))
            page = first_page.where(tuple_(*keys) > tuple(key))

    def _is_current(self, token: bytes) -> bool:
        try:
            self._current.extract_timestamp(token)
        except InvalidToken:
            return False
        return True


def _derive(secret_key: str) -> Fernet:
    key = HKDF(SHA256(), length=32, salt=None, info=b"modelgate stored secrets").derive(secret_key.encode())
    return Fernet(base64.urlsafe_b64encode(key))
