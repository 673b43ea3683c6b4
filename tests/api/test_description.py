import json
import re

import jsonschema_rs

from modelgate.api.sdk_errors import face_of
from tests.api.walk import walk

AMOUNTS = {"amount", "balance", "held", "settled", "estimated", "spend_limit", "credit_limit", "max_cost", "spent"}


def operations(description):
    return {each["operationId"]: each for methods in description["paths"].values() for each in methods.values()}


def test_operation_ids_and_paths_are_unique(description):
    assert len(operations(description)) == sum(map(len, description["paths"].values()))
    assert all(re.fullmatch(r"[a-z_]{1,40}", name) for name in operations(description))
    assert len({re.sub(r"\{\w+\}", "{}", path) for path in description["paths"]}) == len(description["paths"])


def test_every_schema_that_is_named_is_there_under_a_plain_name(description):
    schemas = description["components"]["schemas"]
    named = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(description)))
    assert named == {f"#/components/schemas/{name}" for name in schemas}
    assert all(map(str.isalpha, schemas))


def test_amounts_are_strings(description):
    for name, schema in description["components"]["schemas"].items():
        for field in AMOUNTS & schema.get("properties", {}).keys():
            given = schema["properties"][field]
            assert given.get("anyOf", [given])[0]["type"] == "string", (name, field)


def test_a_field_that_keeps_its_value_when_left_out_has_no_default_for_a_client_to_send(description):
    for name in "KeyChange", "ScopeChange", "CustomerChange", "TenantChange", "RetryOptions":
        assert not any("default" in each for each in description["components"]["schemas"][name]["properties"].values())


async def test_each_described_way_to_send_a_key_works(world, acme, description):
    ways = operations(description)["get_account"]["security"]
    assert len(ways) == 3
    for [name] in ways:
        header = description["components"]["securitySchemes"][name].get("name")
        headers = {header: acme.secret} if header else {"Authorization": f"Bearer {acme.secret}"}
        async with world.session.get(f"{world.url}/v1/account", headers=headers) as reply:
            assert reply.status == 200


def test_idempotency_keys_and_metadata_filters_are_described(description):
    described = operations(description)
    for name, parameter in ("create_job", "Idempotency-Key"), ("list_jobs", "metadata"):
        assert parameter in [each["name"] for each in described[name]["parameters"]]


async def test_bodies_replies_and_errors_are_as_described(world, estate, description):
    def check(schema, value, call):
        whole = {**schema, "components": description["components"]}
        assert not [error.message for error in jsonschema_rs.iter_errors(whole, value)], call

    described = operations(description)
    for call in walk(description, estate.ids, estate.batch_number):
        operation = described[call.name]
        if call.body:
            check(operation["requestBody"]["content"]["application/json"]["schema"], call.body, call)
        for client in world.client("unknown"), world.admin if call.is_operators else estate.owner:
            reply = await call.send(client)
            if not reply.content:
                continue
            content = operation["responses"]["4XX" if reply.status >= 400 else str(reply.status)]["content"]
            media_type = reply.headers["content-type"].partition(";")[0]
            media = content[media_type]
            if media_type == "application/json":
                check(media["schema"], reply.json, call)
                is_named = "$ref" in str(media["schema"])
                assert is_named or face_of(call.template) or call.name == "check_health", call
            for line in reply.content.splitlines() if "x-line-schema" in media else ():
                check(media["x-line-schema"], json.loads(line), call)
