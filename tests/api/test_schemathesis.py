import asyncio
import os

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from tests.api.walk import walk

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "5"))
QUICK = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def fuzz(operation, known_calls, client, session):
    """Generated ids are all unknown, so most cases are laid over a call that works. Returns the statuses."""
    statuses = []

    @QUICK
    @given(st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)))
    def send(case):
        if len(statuses) % 4 != 3:
            known = known_calls[-1 - len(statuses) % len(known_calls)]
            case.path_parameters = known.path_parameters
            case.query = {**(case.query or {}), **known.query}
            if known.body and isinstance(case.body, dict) and len(statuses) % 2 == 0:
                case.body = {**case.body, **known.body}
        headers = {"Authorization": f"Bearer {client.secret}"}
        response = case.call(base_url=client.url, session=session, headers=headers, allow_redirects=False)
        statuses.append(response.status_code)
        case.validate_response(response, checks=[not_a_server_error])

    send()
    return statuses


@pytest.mark.timeout(60 * EXAMPLES)
async def test_no_generated_call_gets_a_server_error(world, estate, description):
    schema, by_route = schemathesis.openapi.from_dict(description), {}
    for call in walk(description, estate.ids, estate.batch_number):
        by_route.setdefault((call.template, call.method), []).append(call)
    # The operator goes last, as a generated change can suspend the tenant.
    routes = sorted(by_route.items(), key=lambda route: route[1][0].is_operators)
    reached = 0
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        for (template, method), calls in routes:
            client = world.admin if calls[0].is_operators else estate.owner
            reached += 200 in await asyncio.to_thread(fuzz, schema[template][method], calls, client, session)
    await world.work()
    assert reached > len(routes) * 0.7, "most routes are to be reached past their checks"
