"""The options that make `modelgate run` read its file as a table."""

from pathlib import Path
from typing import Annotated

import typer

Prompt = Annotated[
    str | None,
    typer.Option(metavar="TEMPLATE", help="Asked of each row of a CSV, TSV, Parquet, xlsx or JSON Lines table."),
]
System = Annotated[str | None, typer.Option(metavar="TEMPLATE", help="A table's system prompt.")]
SchemaFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", readable=False, help="A JSON Schema for the answers. Each field becomes a column."),
]
IdColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The column of the rows' ids. Default: row-N.")]
Limit = Annotated[int | None, typer.Option(metavar="N", min=1, help="Run only a table's first N rows.")]
MaxTokens = Annotated[int | None, typer.Option(metavar="N", min=1, help="The output cap for each row's answer.")]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="The xlsx sheet. Default: the first with the prompt's columns.")
]
