"""How to call each route of the OpenAPI description so that it succeeds on the estate's own objects."""

from dataclasses import dataclass, field, replace

from tests.api.estate import FINISH_UPLOAD, HOOK_HOST, START_UPLOAD, contents, form, messages, openai_batch
from tests.support.client import chat

# Query parameters that name an object, and which of the estate's each is filled with.
FILTERS = {
    **{f"{kind}_id": kind for kind in ("tenant", "key", "group", "project", "customer")},
    "job_id": "ended_job",
    "request_id": "ended_request",
    "after_id": "open_anthropic",
    "before_id": "ended_anthropic",
}
OTHER_PARAMETERS = {
    *("after", "limit", "pageToken", "pageSize", "order", "format", "by", "group_by", "include_retries", "alt"),
    *("status", "kind", "mode", "event", "error_class", "purpose", "model", "metadata", "upload_id"),
    *("from", "to", "created_after", "created_before", "endpoint"),
}
# Routes that name no object but in the filters above, and need no body.
PLAIN = """
    check_health read_metrics get_account list_ledger list_models list_keys list_groups list_projects list_customers
    list_message_batches list_requests get_callback delete_callback rotate_secret list_events send_test_event
    list_validation_errors admin_get_callback admin_delete_callback admin_rotate_secret admin_list_events
    admin_send_test_event admin_list_tenants admin_list_offered_models admin_run_audit admin_list_alerts admin_list_jobs
    admin_get_all_usage admin_list_all_validation_errors admin_export_all_usage admin_list_provider_costs
"""
V1 = "v1beta"


@dataclass
class Call:
    values: tuple = ()  # of the path's parameters, in order
    body: dict | None = None
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    data: object = None  # a function, as a form can be sent only once
    status: int = 200
    name: str = ""
    method: str = ""
    template: str = ""
    is_operators: bool = False

    @property
    def path_parameters(self):
        names = [part.partition("}")[0] for part in self.template.split("{")[1:]]
        return dict(zip(names, self.values, strict=True))

    @property
    def path(self):
        return self.template.format(**self.path_parameters)

    def __str__(self):
        return f"{self.method} {self.path} {self.query} {self.headers} {self.body}"

    async def send(self, client):
        data = self.data and self.data()
        return await client.call(self.method, self.path, self.body, self.headers, params=self.query, data=data)


def on(*values, **options):
    return Call(values, **options)


def walk(description, ids, batch_number):
    """Every call, in an order in which each still finds its object: reads, then changes, then deletions."""
    known, calls = _known_calls(ids, batch_number), []
    for template, operations in description["paths"].items():
        for method, operation in operations.items():
            name = operation["operationId"]
            assert name in known, f"The walk does not know how to call {method} {template}"
            route = {"name": name, "method": method.upper(), "template": template}
            is_operators = operation.get("security") == [{"AdminToken": []}]
            own = [replace(call, **route, is_operators=is_operators) for call in known.pop(name)]
            calls += [*_filtered(own[0], operation, ids), *own]
    assert not known, "These routes are no longer described"
    return sorted(calls, key=lambda call: (call.method != "GET", call.method == "DELETE" and 1000 - len(call.template)))


def _filtered(call, operation, ids):
    for parameter in operation.get("parameters", ()):
        name = parameter["name"]
        if name in ("X-Model-Gate-Project-ID", "X-Model-Gate-Customer-ID"):
            yield replace(call, headers={name: getattr(ids, name.split("-")[3].lower())})
        elif parameter["in"] == "query" and name not in OTHER_PARAMETERS:
            assert name in FILTERS, f"The walk does not know how to fill {name} of {call.name}"
            is_by_job = name == "job_id" and call.template.endswith(("/errors", "/providers"))
            yield replace(
                call, query={**call.query, name: getattr(ids, FILTERS[name])}, status=400 if is_by_job else 200
            )


def _known_calls(ids, batch_number):
    calls = {name: Call() for name in PLAIN.split()}
    calls |= _accounts(ids) | _jobs(ids) | _sdk_batches(ids) | _live(ids) | _reports(ids) | _operator(ids, batch_number)
    return {name: each if isinstance(each, list) else [each] for name, each in calls.items()}


def _accounts(ids):
    hook, calls = {"url": f"https://{HOOK_HOST}/new"}, {}
    memberships = [{f"{kind}_id": getattr(ids, kind)} for kind in ("group", "project", "customer")]
    for kind in "group", "project", "customer":
        calls[f"create_{kind}"] = on(body={"name": "new"})
        calls[f"get_{kind}"] = on(getattr(ids, kind))
        calls[f"change_{kind}"] = on(getattr(ids, kind), body={"name": "changed"})
    return calls | {
        "get_model": on("openai"),
        "create_key": [on(body=body) for body in memberships],
        "get_key": on(ids.key),
        "change_key": [on(ids.spare_key, body=body) for body in memberships[:2]],
        **{f"{verb}_key": on(ids.spare_key) for verb in ("rotate", "revoke", "delete")},
        "set_callback": on(body=hook),
        "admin_set_callback": on(body=hook),
        **{f"{verb}_event": [on(ids.event), on(ids.tenant_event)] for verb in ("get", "replay")},
    }


def _jobs(ids):
    jobs = [ids.ended_job, ids.open_job, ids.draft, "job_" + ids.ended_anthropic.removeprefix("msgbatch_")]
    new = {"endpoint": "chat.completions", "model": "openai", "items": [chat("hello")], "submit": True}
    return {
        "create_job": [on(body={**new, f"{kind}_id": getattr(ids, kind)}) for kind in ("project", "customer")],
        "list_jobs": [on(), on(query={"after": ids.open_job})],
        **{name: [on(job) for job in jobs] for name in ("get_job", "list_items")},
        "download_results": [on(ids.ended_job), on(ids.ended_job, query={"include_retries": "true"})],
        "download_usage": [on(ids.ended_job, query={"format": name}) for name in ("csv", "jsonl", "focus")],
        "append_items": on(ids.draft, body={"items": [chat("one more")]}),
        "delete_item": on(ids.draft, ids.item),
        "delete_draft": on(ids.draft),
        "compare_manifest": on(body={"items": new["items"]}, query={"endpoint": new["endpoint"], "model": "openai"}),
        "compare_draft": on(ids.draft, query={"model": "openai"}),
        "estimate_job": on(ids.ready_draft),
        "submit_job": on(ids.ready_draft),
        "cancel_job": on(ids.open_job),
        "retry_job": on(ids.ended_job, body={"error_classes": ["validation"]}),
        "erase_job_content": on(ids.ended_job),
        "upload_table": on(ids.empty_draft, data=lambda: form(b"a\nb\n", "t.csv", prompt="{{a}}")),
        "download_table": on(ids.table_job),
    }


def _sdk_batches(ids):
    def from_file(file_id):
        return {"batch": {"inputConfig": {"fileName": f"files/{file_id}"}}}

    openai_files = [on(ids.openai_output), on(ids.openai_file)]
    gemini_files = [on(V1, ids.gemini_output), on(V1, ids.gemini_file)]
    return {
        "create_openai_file": on(data=lambda: form(b"{}\n", "new.jsonl", purpose="batch")),
        "list_openai_files": [on(), on(query={"after": ids.openai_output})],
        **{f"{verb}_openai_file": openai_files for verb in ("get", "download", "delete")},
        "create_openai_batch": on(body=openai_batch(ids.openai_file)),
        "list_openai_batches": [on(), on(query={"after": ids.open_openai})],
        "get_openai_batch": on(ids.ended_openai),
        "cancel_openai_batch": on(ids.open_openai),
        "create_message_batch": on(body={"requests": [{"custom_id": "a", "params": messages("hello", 10)}]}),
        **{f"{verb}_message_batch": on(ids.ended_anthropic) for verb in ("get", "delete")},
        "download_message_batch_results": on(ids.ended_anthropic),
        "cancel_message_batch": on(ids.open_anthropic),
        "start_gemini_upload": on(V1, headers=START_UPLOAD),
        "continue_gemini_upload": on(V1, ids.open_upload, headers=FINISH_UPLOAD, data=lambda: b"{}\n"),
        "list_gemini_files": [on(V1), on(V1, query={"pageToken": ids.gemini_output})],
        "download_gemini_file": gemini_files[0],
        **{f"{verb}_gemini_file": gemini_files for verb in ("get", "delete")},
        "create_gemini_batch": on(V1, "gemini", body=from_file(ids.gemini_file)),
        "create_gemini_embedding_batch": on(V1, "gemini-embedding-001", body=from_file(ids.embedding_file)),
        "list_gemini_batches": [on(V1), on(V1, query={"pageToken": ids.open_gemini})],
        "get_gemini_batch": on(V1, ids.ended_gemini),
        **{f"{verb}_gemini_batch": on(V1, ids.open_gemini) for verb in ("cancel", "delete")},
    }


def _live(ids):
    embed = {"model": "models/gemini-embedding-001", "content": {"parts": [{"text": "hello"}]}}
    return {
        "call_chat_completions": on(body={"model": "openai", **chat("hello")["request"]}),
        "call_responses": [
            on(body={"model": "openai", "input": "hello", **earlier})
            for earlier in ({}, {"previous_response_id": ids.response})
        ],
        "call_embeddings": on(body={"model": "text-embedding-3-small", "input": "hello"}),
        "call_moderations": on(body={"model": "omni-moderation-latest", "input": "hello"}),
        "call_messages": on(body=messages("hello", 10)),
        "call_generate_content": on(V1, "gemini", body=contents("hello", 10)),
        "call_stream_generate_content": on(V1, "gemini", body=contents("hello", 10), query={"alt": "sse"}),
        "call_embed_content": on(V1, "gemini-embedding-001", body=embed),
        "call_batch_embed_contents": on(V1, "gemini-embedding-001", body={"requests": [embed]}),
        "get_request": [on(ids.ended_request), on(ids.open_request)],
        "cancel_request": on(ids.open_request),
        "erase_request_content": on(ids.ended_request),
        "receive_provider_webhook": on("openai"),
    }


def _reports(ids):
    groups = ("project,group,key,customer", "provider,model,day,kind", "job")
    forms = [{"by": by, "format": name} for by in ("item", "job") for name in ("csv", "jsonl", "focus")]
    return {
        "get_usage": [on(query={"group_by": names}) for names in groups],
        "export_usage": [on(query=query) for query in forms],
        "get_statement": [on("2027-01"), on("2027-01", query={"format": "csv"})],
    }


def _operator(ids, batch_number):
    batch = (ids.stuck_job, batch_number)
    return {
        "admin_create_tenant": on(body={"id": "newcomer"}),
        **{f"admin_{name}": on(ids.tenant) for name in ("get_tenant", "issue_owner_key", "list_tenant_ledger")},
        "admin_change_tenant": on(ids.tenant, body={"credit_limit": "5"}),
        **{f"admin_{name}": on(ids.tenant, body={"amount": "0.0001"}) for name in ("add_credit", "refund", "adjust")},
        "admin_get_tenant_statement": on(ids.tenant, "2027-01"),
        **{f"admin_{verb}_event": on(ids.operator_event) for verb in ("get", "replay")},
        **{f"admin_{verb}_job": on(ids.stuck_job) for verb in ("inspect", "cancel")},
        **{f"admin_{name}": on(*batch) for name in ("collect_again", "write_off_batch")},
        # The batch is found, and is not waiting to be named.
        "admin_adopt_batch": on(*batch, body={"native_id": "batch_1"}, status=409),
    }
