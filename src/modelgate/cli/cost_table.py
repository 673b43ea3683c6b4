"""The costs of one input on many models, short enough to read."""

from collections.abc import Sequence
from decimal import ROUND_UP, Decimal

from modelgate.cli.failures import Json
from modelgate.cli.terminal import count_of, show, show_table

HEADER = ("Model", "Batch expected", "Batch highest", "Live expected", "Live highest")
WAYS = ("batch", "live")
MAX_NAMES = 4


def can_run(model: Json) -> bool:
    return any(model[way]["problem"] is None for way in WAYS)


def show_costs(costs: Json, names_all: bool) -> None:
    """Unless `names_all`, each reason names only the first few models that it stops, aliases first."""
    tokens = f"about {costs['input_tokens']:,} input tokens"
    show(f"{count_of(costs['items'], 'item')} ({costs['endpoint']}), {tokens}. Costs in USD, cheapest first.")
    rows = {
        model["model"]: [model[way][kind] for way in WAYS for kind in ("estimated", "highest")]
        for model in filter(can_run, costs["models"])
    }
    if rows:
        places = _places([amount for amounts in rows.values() for amount in amounts if amount])
        cells = [
            (name, *(amount and f"{Decimal(amount).quantize(places, ROUND_UP):,f}" for amount in amounts))
            for name, amounts in rows.items()
        ]
        show_table(cells, HEADER, HEADER[1:])
    for reason, names in _reasons(costs["models"]).items():
        show("", reason, f"  {_listed(names, len(names) if names_all else MAX_NAMES)}")


def _places(amounts: Sequence[str]) -> Decimal:
    """Cents, or as many places as give the smallest amount three digits."""
    least = min(filter(None, map(Decimal, amounts)), default=Decimal(1))
    return Decimal(1).scaleb(max(min(least.adjusted() - 2, -2), -10))


def _reasons(models: Sequence[Json]) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {}
    for model in sorted(models, key=lambda model: (can_run(model), not model["alias"])):
        # A live call's reason is the more basic: a batch would meet it too.
        if problem := model["live"]["problem"] or model["batch"]["problem"]:
            heading = (
                "Cannot run it" if not can_run(model) else "Batch only" if model["live"]["problem"] else "Live only"
            )
            line = f" (line {problem['line']}, id {problem['custom_id']!r})" if problem["line"] else ""
            message = problem["message"].replace(f"The model {model['model']} ", "This model ")
            reasons.setdefault(f"{heading}{line}: {message}", []).append(model["model"])
    return reasons


def _listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
