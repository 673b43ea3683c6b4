import subprocess
import sys

import pytest
import stripe
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.callbacks import InvalidSignature, verify

BODY, SECRET, NOW = b'{"event_id":"1"}', "whsec_abcd", 1_800_000_000
HEADERS = {"x-model-gate-signature": stripe.WebhookSignature.generate_signature_header(BODY.decode(), SECRET, NOW)}


def test_a_signature_is_good_for_five_minutes():
    assert verify(BODY, HEADERS, SECRET, now=NOW + 300) == {"event_id": "1"}
    for now in NOW + 301, NOW - 301:
        with pytest.raises(InvalidSignature, match="300 seconds"):
            verify(BODY, HEADERS, SECRET, now=now)


@pytest.mark.parametrize(
    ("body", "headers", "secret"),
    [(BODY + b" ", HEADERS, SECRET), (BODY, HEADERS, "x"), (BODY, HEADERS, ""), (BODY, {}, SECRET)],
)
def test_another_body_or_secret_is_refused(body, headers, secret):
    with pytest.raises(InvalidSignature):
        verify(body, headers, secret, now=NOW)


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["t=", "v1=", ",", str(NOW), "²", "é", "-", "9" * 5000])).map("".join))
def test_a_malformed_header_is_refused(header):
    with pytest.raises(InvalidSignature):
        verify(BODY, {"X-Model-Gate-Signature": header}, SECRET, now=NOW)


def test_importing_it_loads_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); from modelgate.callbacks import verify; "
        "print(*sorted(m for m in set(sys.modules) - before if m.split('.')[0] not in sys.stdlib_module_names))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert loaded == ["modelgate", "modelgate.callbacks", "modelgate.callbacks.verify"]
