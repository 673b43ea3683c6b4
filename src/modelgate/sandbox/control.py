"""The test controls over HTTP, for a sandbox that runs as a process of its own."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from modelgate.sandbox.answers import Usage
from modelgate.sandbox.batches import Batch
from modelgate.sandbox.faults import Fault
from modelgate.sandbox.provider import Provider
from modelgate.sandbox.records import Limits
from modelgate.sandbox.wire import Json, json_reply

_SETTINGS: dict[str, Any] = {
    "api_key": str,
    "batch_seconds": float | None,
    "cancel_seconds": float,
    "list_delay_seconds": float,
    "ignores_cancel": bool,
    "never_expires": bool,
    "webhook_url": str | None,
    "webhook_secret": str | None,
}
_BATCH_FIELDS = ("id", "model", "label", "first_id", "size", "bytes", "status", "deleted", "forgotten")
_FAULT_OPTIONS = {field.name: field.type for field in dataclasses.fields(Fault) if field.init}
_LIMITS = {field.name: field.type for field in dataclasses.fields(Limits)}

Action = Callable[[Provider, dict[str, str], Json], object]


class Control:
    def __init__(self, providers: dict[str, Provider]) -> None:
        self._providers = providers

    def routes(self) -> list[web.RouteDef]:
        actions: list[tuple[str, str, Action]] = [
            ("GET", "", lambda provider, *_: _summary(provider)),
            ("PATCH", "", _configure),
            ("GET", "/work", lambda provider, *_: provider.work),
            ("POST", "/faults", _add_fault),
            ("DELETE", "/faults", lambda provider, *_: provider.clear_faults()),
            ("POST", "/faults/{id}/release", lambda provider, path, _: provider.faults[int(path["id"])].release()),
            ("GET", "/batches/{id}/requests", lambda provider, path, _: provider.batches_by_id[path["id"]].requests()),
            ("POST", "/batches/{id}/{action:run|finish|expire|fail|forget}", _drive_batch),
        ]
        routes = [web.route(method, "/sandbox/{kind}" + path, self._handler(act)) for method, path, act in actions]
        return [web.get("/sandbox", self._overview), *routes]

    async def _overview(self, _: web.Request) -> web.Response:
        return json_reply({kind: _summary(provider) for kind, provider in self._providers.items()})

    def _handler(self, action: Action) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                body = msgspec.json.decode(await request.read() or b"{}", type=Json)
                return json_reply(action(self._providers[request.match_info["kind"]], request.match_info, body))
            except LookupError as error:
                return json_reply({"error": f"Not found: {error}"}, 404)
            except (ValueError, TypeError, msgspec.DecodeError) as error:
                return json_reply({"error": str(error)}, 400)

        return handle


def _checked(values: Json, types: dict[str, Any]) -> Json:
    if unknown := values.keys() - types.keys():
        raise ValueError(f"Unknown: {', '.join(sorted(unknown))}. Use: {', '.join(types)}.")
    return {name: msgspec.convert(value, types[name]) for name, value in values.items()}


def _configure(provider: Provider, _: dict[str, str], body: Json) -> Json:
    settings = _checked(body, _SETTINGS | {"limits": Json})
    provider.limits = dataclasses.replace(provider.limits, **_checked(settings.pop("limits", {}), _LIMITS))
    for name, value in settings.items():
        setattr(provider, name, value)
    return _settings(provider)


def _settings(provider: Provider) -> Json:
    return {name: getattr(provider, name) for name in (*_SETTINGS, "base_url", "limits") if name != "webhook_secret"}


def _add_fault(provider: Provider, _: dict[str, str], body: Json) -> Json:
    provider.fault(**_checked(body, _FAULT_OPTIONS))
    return {"id": len(provider.faults) - 1}


def _drive_batch(provider: Provider, path: dict[str, str], body: Json) -> Json:
    batch = provider.batches_by_id[path["id"]]
    getattr(batch, path["action"])(**body)
    return _batch(batch)


def _batch(batch: Batch) -> Json:
    return {name: getattr(batch, name) for name in _BATCH_FIELDS}


def _repeated(values: Iterable[str | None]) -> list[str]:
    return [value for value, count in Counter(values).items() if value and count > 1]


def _summary(provider: Provider) -> Json:
    work = provider.work
    # A batch that failed ran nothing, so sending its label again is no repeat.
    accepted = [batch for batch in provider.batches if batch.status != "failed"]
    return {
        **_settings(provider),
        "batches": [_batch(batch) for batch in provider.batches],
        "files": [{"id": file.id, "name": file.name, "bytes": file.bytes} for file in provider.files],
        "calls": Counter(call.operation for call in provider.calls),
        "faults": [
            {"id": index, "kind": fault.kind, "times": fault.times, "reached": fault.reached.is_set()}
            for index, fault in enumerate(provider.faults)
        ],
        "work": {
            "items": len(work),
            "available": sum(each.available for each in work),
            "usage": {name: sum(getattr(each.usage, name) for each in work) for name in Usage.__struct_fields__},
        },
        "repeated": {
            "labels": _repeated(batch.label for batch in accepted),
            "first_ids": _repeated(batch.first_id for batch in accepted),
            "custom_ids": _repeated(each.custom_id for each in work),
            "prompts": _repeated(each.prompt for each in work),
        },
    }
