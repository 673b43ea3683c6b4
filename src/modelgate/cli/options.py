"""Options that several commands share, and where a gateway's files are when none is given."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import typer


def _amount(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[0-9]+(\.[0-9]{1,10})?|\.[0-9]{1,10}", text):
        raise typer.BadParameter("give an amount in USD, such as 2.50")
    return text


Data = Annotated[
    Path | None,
    typer.Option(
        "--data",
        metavar="DIR",
        help="The data folder. Default: $MODELGATE_DATA, $XDG_DATA_HOME/modelgate or ~/.local/share/modelgate.",
    ),
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The settings, in TOML. Default: $MODELGATE_CONFIG.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for pipes.")]
Host = Annotated[str, typer.Option("--host", metavar="HOST", help="The address to listen on.")]
Port = Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes any free port.")]
Model = Annotated[str | None, typer.Option("--model", metavar="MODEL", help="Replaces every item's own model.")]
MaxCost = Annotated[
    str | None, typer.Option(metavar="USD", callback=_amount, help="Refuse a job that needs more than this held.")
]
# As in `jobs.manifest`, which is too heavy to import for `--help`.
EndpointName = Literal[
    "chat.completions", "responses", "embeddings", "moderations", "messages", "generate_content", "embed_content"
]
Endpoint = Annotated[EndpointName | None, typer.Option(help="The dialect of FILE. Default: by its first line.")]


def data_folder(given: Path | None) -> Path:
    if chosen := given or os.environ.get("MODELGATE_DATA"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "modelgate"


def config_file(given: Path | None) -> Path | None:
    chosen = given or os.environ.get("MODELGATE_CONFIG")
    return Path(chosen).expanduser() if chosen else None
