"""Checks each line as it arrives, chooses the model that will serve it, and counts what it will need."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import msgspec

from modelgate.accounts.access import Policy
from modelgate.billing.prices import Price
from modelgate.dialects import check_fit, inspect_request, render_request
from modelgate.dialects.tiers import TIER_FIELDS
from modelgate.dialects.types import BadRequest, Body, Demand, Endpoint
from modelgate.errors import Forbidden, Invalid, Problem, Refusal, TooLarge
from modelgate.gateway import Gateway
from modelgate.jobs.manifest import BadLine, Chunk, read_line, too_long
from modelgate.routing import MODEL_NOT_ALLOWED, Router, Target
from modelgate.store.sql import Record

MAX_PROBLEMS = 100
MAX_MODELS = 100
LONGEST_ITEM_ID = b"x" * 32
ITEM_COLUMNS = (
    "position",
    "custom_id",
    "model",
    "route",
    "input_tokens",
    "capped_tokens",
    "uncapped_answers",
    "inputs",
    "verbatim",
    "reply_form",
    "request_hash",
    "start",
    "length",
)

_encode = msgspec.json.Encoder().encode


@dataclass
class Checked:
    """A chunk after its check: a row for each good line, their requests end to end, and what is wrong."""

    rows: list[tuple[Any, ...]] = field(default_factory=list)
    requests: bytes = b""
    problems: list[Problem] = field(default_factory=list)
    models: dict[int, str] = field(default_factory=dict)  # what the bad lines asked for
    size: int = 0


@dataclass(frozen=True)
class Candidate:
    target: Target
    max_request_bytes: int
    max_inputs: float
    may_go_live: bool

    @staticmethod
    def of(gate: Gateway, target: Target, has_deadline: bool) -> "Candidate":
        if target.profile.live_only:
            return Candidate(target, gate.config.jobs.max_line_bytes, float("inf"), True)
        limits = gate.limits(target.route.provider)
        framing = gate.adapter(target.route.provider).framing(target.wire, target.route.model)
        overhead = len(framing.head + framing.line(LONGEST_ITEM_ID, b"{}") + framing.tail)
        max_inputs = limits.max_batch_inputs or float("inf")
        return Candidate(target, limits.max_batch_bytes - overhead, max_inputs, has_deadline)

    def check(self, endpoint: Endpoint, body: Body, demand: Demand, size: int) -> bool:
        """Raise BadRequest unless a batch can hold the request. Returns whether it is sent unchanged."""
        target = self.target
        check_fit(demand, target.profile, batch=True)
        if demand.tier and self.may_go_live:
            _require_held_tier(target.route.price, demand.tier, TIER_FIELDS.get(endpoint, "service_tier"))
        sent = render_request(endpoint, target.wire, body, target.profile, target.route.max_output_tokens, batch=True)
        if (size if sent is body else len(_encode(sent))) > self.max_request_bytes:
            message = f"A request in a batch of this model may have {self.max_request_bytes:,} bytes at most."
            raise BadRequest("request_too_large", "", message)
        if demand.inputs > self.max_inputs:
            message = f"A batch of this model takes at most {self.max_inputs:,} inputs."
            raise BadRequest("request_too_large", "input", message)
        return sent is body


def _require_held_tier(price: Price, tier: str, field: str) -> None:
    """A live call is billed at its tier, and a job holds the standard price."""
    rates = price.tiers.get(tier, price.live)
    if rates.input > price.live.input or rates.output > price.live.output:
        message = f"The {tier} tier costs more than a job holds for live calls. Remove it or use the live endpoint."
        raise BadRequest("batch_capability_not_supported", field, message)


def takes_batches(gate: Gateway, target: Target) -> bool:
    endpoints = gate.config.providers[target.route.provider].batch_endpoints
    return target.route.provider in gate.adapters and (endpoints is None or target.wire in endpoints)


class Preflight:
    def __init__(self, gate: Gateway, job: Record, policy: Policy) -> None:
        self._gate = gate
        self._endpoint = job.endpoint
        self._model = job.model
        self._has_deadline = job.finish_by is not None
        self._offset = job.last_position
        self._router = Router(gate.catalog, policy, job.endpoint, gate.clock())
        self._candidates: dict[str, list[Candidate]] = {}

    def check(self, chunk: Chunk) -> Checked:
        checked = Checked(size=sum(map(len, chunk.lines)))
        max_line_bytes = self._gate.config.jobs.max_line_bytes
        endpoint, rows = self._endpoint, checked.rows
        requests: list[bytes] = []
        start = 0
        for number, line in chunk.take():
            custom_id = model = None
            try:
                if len(line) > max_line_bytes and len(bytes(line).strip()) > max_line_bytes:
                    raise BadLine("line_too_large", None, too_long(max_line_bytes))
                if (item := read_line(line, endpoint)) is None:
                    continue
                custom_id, body = item
                del line  # it may be large, and is about to be written anew
                named = body.pop("model", None)
                model = self._model or named
                demand = inspect_request(endpoint, body)
                # What is stored, hashed and sent is written from what was checked, so that no other parser reads more.
                request = _encode(body)
                route, verbatim = self._choose(model, body, demand, len(request))
            except (BadLine, BadRequest, RecursionError) as error:
                checked.problems.append(as_problem(number, custom_id, error))
                if type(model) is str:
                    checked.models[number] = model
                if len(checked.problems) == MAX_PROBLEMS:
                    break
                continue
            cap = demand.output_cap
            rows.append(
                (
                    self._offset + number,
                    custom_id,
                    model,
                    route,
                    demand.input_tokens,
                    cap * demand.answers if cap else 0,
                    demand.answers if cap is None else 0,
                    demand.inputs,
                    verbatim,
                    demand.reply_form,
                    sha256(request).hexdigest(),
                    start,
                    len(request),
                )
            )
            requests.append(request)
            start += len(request)
        checked.requests = b"".join(requests)
        return checked

    def _choose(self, model: object, body: Body, demand: Demand, size: int) -> tuple[str, int]:
        """The first route that can run the request, and whether it is sent there unchanged."""
        if type(model) is not str:
            raise BadRequest("missing_model", "model", "Name a model in the request, or one for the whole job.")
        reasons = []
        for candidate in self._candidates.get(model) or self._look_up(model):
            try:
                return candidate.target.route.name, int(candidate.check(self._endpoint, body, demand, size))
            except BadRequest as reason:
                reasons.append(reason)
        raise reasons[0]

    def _look_up(self, model: str) -> list[Candidate]:
        if len(self._candidates) == MAX_MODELS:
            raise BadRequest("too_many_models", "model", f"A job may mix at most {MAX_MODELS} models.")
        usable = self._router.targets(model)
        targets = [target for target in usable if target.profile.live_only or takes_batches(self._gate, target)]
        if not targets:
            raise BadRequest(
                "batch_capability_not_supported", "model", f"The model {model} has no batch API for {self._endpoint}."
            )
        self._candidates[model] = [Candidate.of(self._gate, target, self._has_deadline) for target in targets]
        return self._candidates[model]


def as_problem(line: int, custom_id: str | None, error: BadLine | BadRequest | RecursionError) -> Problem:
    if isinstance(error, BadLine):
        return Problem(line, error.custom_id, error.code, error.field, error.message)
    if isinstance(error, BadRequest):
        return Problem(line, custom_id, error.code, f"request.{error.field}".rstrip("."), error.message)
    return Problem(line, custom_id, "nested_too_deeply", "request", "This request is nested too deeply.")


def refusal(problems: Sequence[Problem]) -> Refusal:
    """One refusal for all of a manifest's problems, headed by the first."""
    problems = sorted(problems, key=lambda problem: problem.line)[:MAX_PROBLEMS]
    first, codes = problems[0], {problem.error for problem in problems}
    kind = Forbidden if codes == {MODEL_NOT_ALLOWED} else TooLarge if codes == {"line_too_large"} else Invalid
    return kind(first.error, first.message, f"items[*].{first.field}" if first.field else "items[*]", problems=problems)
