"""The operator's settings: a TOML file, and the environment for secrets and storage."""

import os
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from yarl import URL

from modelgate.clock import WINDOW_PATTERN

ProviderKind = Literal["openai", "anthropic", "gemini", "openai-compatible"]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[Decimal, Field(ge=0, le=1_000_000, decimal_places=10)]

# In the data folder: what the first start generated, as NAME=value lines.
CREDENTIALS_FILE = "credentials.env"

# The variable that each kind's own SDK reads its key from.
USUAL_KEY_VARIABLES: dict[ProviderKind, str] = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
}
# Each kind's SDK also takes its address from a variable; the second value is where it goes otherwise.
USUAL_BASE_URLS: dict[ProviderKind, tuple[str, str]] = {
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
}


class SettingsError(Exception):
    """The gateway cannot start as it is set up. The message says what to change."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ProviderSettings(Section):
    """One account at a provider. A limit left out is the one in the capability matrix."""

    kind: ProviderKind
    base_url: str = Field("", pattern=r"^https?://[^/\s]")
    api_key_env: str | None = None
    region: str | None = None
    max_batch_items: PositiveInt | None = None
    max_batch_bytes: PositiveInt | None = None
    max_concurrency: PositiveInt = 256  # of the live calls that one process makes for jobs
    webhook_secret_env: str | None = None
    # For a service that has OpenAI's shape, and ways of its own.
    api_key_header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]+$")
    batch_path_prefix: str = Field("/v1", pattern=r"^(/[A-Za-z0-9._-]+)*$")
    batch_endpoints: list[Literal["chat.completions", "responses", "embeddings", "moderations"]] | None = None
    completion_window: str = Field("24h", pattern=WINDOW_PATTERN)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        for name in "api_key_header", "batch_path_prefix", "batch_endpoints", "completion_window":
            if name in self.model_fields_set and self.kind != "openai":
                raise ValueError(f"{name} is a setting of the kind openai alone")
        return self

    @model_validator(mode="after")
    def _fill_in_the_usual(self) -> Self:
        if self.kind in USUAL_BASE_URLS:
            variable, public_url = USUAL_BASE_URLS[self.kind]
            self.base_url = self.base_url or os.environ.get(variable) or public_url
            self.api_key_env = self.api_key_env or USUAL_KEY_VARIABLES[self.kind]
        if not self.base_url:
            raise ValueError("base_url is required for this kind")
        self.base_url = self.base_url.rstrip("/")
        return self

    @property
    def api_key(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip()

    @property
    def openai_key_headers(self) -> dict[str, str]:
        return (
            {self.api_key_header: self.api_key} if self.api_key_header else {"Authorization": f"Bearer {self.api_key}"}
        )

    @property
    def webhook_secret(self) -> str:
        return os.environ.get(self.webhook_secret_env or "", "").strip()


class PriceSettings(Section):
    """USD per million tokens, and per thousand searches. A rate left out follows from the provider's own ratios."""

    input: Rate
    output: Rate | None = None
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_long: Rate | None = None
    web_search: Rate | None = None


class ModelSettings(Section):
    provider: str
    model: str = Field(min_length=1)
    price: PriceSettings | None = None
    batch_price: PriceSettings | None = None
    max_output_tokens: PositiveInt = 4096
    expected_output_tokens: PositiveInt = 1024
    alternatives: list[str] = []


class JobSettings(Section):
    poll_min_seconds: Seconds = 5
    poll_max_seconds: Seconds = 300
    retry_backoff_seconds: Pause = 30
    find_grace_seconds: Pause = 120
    lost_after_seconds: Pause = 3600
    finish_by_lead_seconds: Pause = 3600
    hold_margin_percent: Annotated[int, Field(ge=0, le=1000)] = 10
    max_items: PositiveInt = 5_000_000
    max_bytes: PositiveInt = 20_000_000_000
    max_line_bytes: PositiveInt = 32_000_000
    max_json_bytes: PositiveInt = 64_000_000
    max_table_bytes: PositiveInt = 500_000_000
    table_cpu_seconds: Seconds = 10
    table_memory_bytes: PositiveInt = 1_000_000_000


class LiveSettings(Section):
    max_body_bytes: PositiveInt = 32_000_000
    max_open_bytes: PositiveInt = 500_000_000
    timeout_seconds: Seconds = 600


class WorkerSettings(Section):
    lease_seconds: Seconds = 30
    shutdown_seconds: Seconds = 10


def host_and_port(entry: str) -> tuple[str, int | None]:
    """An entry of `allow_hosts`, spelt as the host of a parsed URL is."""
    is_bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
    url = URL(f"//[{entry}]" if is_bare_ipv6 else f"//{entry}")
    if not url.raw_host or set(entry) & set("/@?#* "):
        raise ValueError(entry)
    return url.raw_host, url.explicit_port


class CallbackSettings(Section):
    allow_hosts: list[str] = []
    threshold_seconds: Seconds = 60

    @model_validator(mode="after")
    def _check_hosts(self) -> Self:
        for entry in self.allow_hosts:
            try:
                host_and_port(entry)
            except ValueError:
                raise ValueError(f"allow_hosts has {entry!r}, which is not a host or a host:port") from None
        return self


class Config(Section):
    """The TOML file."""

    providers: dict[str, ProviderSettings] = {}
    models: dict[str, ModelSettings] = {}
    jobs: JobSettings = JobSettings()
    live: LiveSettings = LiveSettings()
    workers: WorkerSettings = WorkerSettings()
    callbacks: CallbackSettings = CallbackSettings()

    @model_validator(mode="after")
    def _turn_on_providers_with_a_key(self) -> Self:
        configured = {provider.kind for provider in self.providers.values()}
        for kind, variable in USUAL_KEY_VARIABLES.items():
            if os.environ.get(variable) and kind not in configured:
                self.providers.setdefault(kind, ProviderSettings(kind=kind))
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name, provider in self.providers.items():
            if provider.kind in USUAL_KEY_VARIABLES and not provider.api_key:
                raise ValueError(f"providers.{name} needs its key in the variable {provider.api_key_env}")
            if provider.webhook_secret_env and not provider.webhook_secret:
                raise ValueError(f"providers.{name} needs its webhook secret in {provider.webhook_secret_env}")
        for alias, model in self.models.items():
            if model.provider not in self.providers:
                raise ValueError(f"models.{alias}.provider names {model.provider!r}, which is not a provider")
            for other in model.alternatives:
                if other not in self.models:
                    raise ValueError(f"models.{alias}.alternatives names {other!r}, which is not an alias")
        return self


class Environment(BaseSettings):
    """The `MODELGATE_*` variables."""

    model_config = SettingsConfigDict(env_prefix="MODELGATE_", env_ignore_empty=True)

    admin_token: SecretStr | None = None
    database_url: str | None = None
    blob_url: str | None = None
    secret_key: SecretStr | None = None
    old_secret_key: SecretStr | None = None


def load_config(path: Path | None) -> Config:
    try:
        return Config.model_validate(tomllib.loads(path.read_text("utf-8-sig")) if path else {})
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"Cannot read {path}: {error}") from error
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            name = ".".join(map(str, problem["loc"]))
            reason = "unknown setting" if problem["type"] == "extra_forbidden" else problem["msg"]
            lines.append(f"{name}: {reason}".removeprefix(": ").replace("Value error, ", ""))
        raise SettingsError(f"Bad settings in {path or 'the environment'}:\n  " + "\n  ".join(lines)) from error
