"""What every feature's tables are made of."""

from sqlalchemy import JSON, BigInteger, Double, Index, Integer, MetaData, Text, text

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
        "uq": "%(table_name)s_unique_%(column_0_N_name)s",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)

Amount = BigInteger()  # money, in 10^-10 USD
Moment = Double[float]()  # seconds since the epoch
Document = JSON(none_as_null=True)
# SQLite numbers rows by itself only under the name INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer(), "sqlite")
# Ids are compared as bytes: quicker than by a locale's rules, and in the same order in both databases.
Name = Text().with_variant(Text(collation="C"), "postgresql")


def partial_index(condition: str, *columns: str) -> Index:
    """The rows that fail the condition cost it nothing."""
    return Index(None, *columns, sqlite_where=text(condition), postgresql_where=text(condition))
