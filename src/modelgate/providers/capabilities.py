"""The capability matrix: what each kind of provider, and each of its models, takes. The data is capabilities.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal

from modelgate.dialects.types import ModelProfile
from modelgate.settings import ProviderKind

_MATRIX = tomllib.loads(files("modelgate.providers").joinpath("capabilities.toml").read_text("utf-8"))


@dataclass(frozen=True)
class ProviderProfile:
    batch: bool  # it has a batch API
    max_batch_items: int
    max_batch_bytes: int
    window_seconds: int  # a batch expires this long after it was created
    results_kept_seconds: int
    results_kept_from: Literal["created", "ended"]
    cancel_keeps_results: bool
    can_delete_results: bool
    max_batch_inputs: int | None = None  # texts to embed, over all items
    price_source: str | None = None  # its id in genai-prices
    default_region: str | None = None


@cache
def provider_profile(kind: ProviderKind) -> ProviderProfile:
    return ProviderProfile(**_MATRIX[kind]["provider"])


@lru_cache(maxsize=4096)
def model_profile(kind: ProviderKind, model: str) -> ModelProfile:
    # A fine-tuned model takes what its base model takes.
    name = model.removeprefix("ft:").removeprefix("models/")
    section = _MATRIX[kind]
    rules = [rule for rule in section.get("models", []) if re.match(rule["match"], name)]
    features = frozenset(_MATRIX["features"])
    refused: frozenset[str] = frozenset()
    values: dict[str, Any] = {}
    for rule in section["defaults"], *rules:
        values |= rule
        values.pop("match", None)
        features = features.union(values.pop("has", ())).difference(values.pop("lacks", ()))
        refused = refused.union(values.pop("refuses", ()))
    return ModelProfile(
        endpoints=tuple(values.pop("endpoints")),
        features=features,
        refused_fields=refused,
        refused_in_batch=frozenset(values.pop("refused_in_batch", ())),
        **values,
    )


def owns_model(kind: ProviderKind, model: str) -> bool:
    """Whether the name is one that this kind of provider gives to its own models."""
    pattern = _MATRIX[kind].get("owns")
    return pattern is not None and re.match(pattern, model) is not None
