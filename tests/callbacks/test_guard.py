"""The guard as a pure function: the resolver is a stub, and nothing connects."""

import asyncio
from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from modelgate.callbacks.addresses import special_kind
from modelgate.callbacks.guard import Guard, RefusedUrl, parse_url
from modelgate.settings import Config

SPECIAL = {
    "unspecified": "0.0.0.0 0.1.2.3 ::",
    "loopback": "127.0.0.1 127.255.255.254 ::1 ::ffff:127.0.0.1 2002:7f00:1::",
    "private": "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 fd00::1 64:ff9b::a00:1 2606:4700::5efe:a00:1",
    "link-local": "169.254.1.1 fe80::1",
    "carrier-grade NAT": "100.64.0.0 100.127.255.255",
    "documentation or test": "192.0.2.1 198.51.100.1 203.0.113.1 198.19.0.1 2001:db8::1 3fff::1 2001:2::1",
    "multicast": "224.0.0.1 239.1.1.1 ff02::1",
    "reserved": "192.0.0.8 240.0.0.1 255.255.255.255 ::a00:1 ::ffff:0:a00:1 64:ff9b:1::1 100::1 2001::1 5f00::1",
}
PUBLIC = ["1.1.1.1", "100.63.255.255", "100.128.0.0", "172.32.0.1", "2606:4700::1", "64:ff9b::101:101"]


async def check(url, addresses=(), allow=()):
    async def resolve(host):
        if not addresses:
            raise OSError
        return list(addresses)

    return await Guard(allow, resolve).addresses(parse_url(url))


def literal(address):
    return f"https://[{address}]/" if ":" in address else f"https://{address}/"


@pytest.mark.parametrize("kind", SPECIAL)
async def test_an_address_that_is_not_public_is_refused_by_its_kind(kind):
    for address in SPECIAL[kind].split():
        for url in literal(address), "https://hooks.test/":
            with pytest.raises(RefusedUrl, match=f"it is {kind}.*callbacks.allow_hosts"):
                await check(url, [PUBLIC[0], address])


async def test_public_addresses_pass():
    assert await check("https://hooks.test:8443/a?b=c", PUBLIC) == PUBLIC
    for address in PUBLIC:
        assert await check(literal(address)) == [address]


@settings(derandomize=True, max_examples=200)
@given(st.ip_addresses(v=4))
def test_an_ipv4_address_is_judged_the_same_inside_ipv6(address):
    for wrapped in f"::ffff:{address}", f"64:ff9b::{address}", str(IPv6Address(0x2002 << 112 | int(address) << 80)):
        assert special_kind(wrapped) == special_kind(str(address))


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://hooks.test/", "must be HTTPS"),
        ("ftp://hooks.test/", "must be HTTPS"),
        ("hooks.test", "must be HTTPS"),
        ("https://", "must be HTTPS"),
        ("https://hooks.test:0/", "must be HTTPS"),
        ("https://hooks.test:99999/", "must be HTTPS"),
        ("https://me:secret@hooks.test/", "user name or password"),
        ("https://hooks.test/\r\nHost: x", "control characters"),
        pytest.param("https://hooks.test/" + "a" * 2000, "at most 2,000", id="long"),
        ("https://nowhere.test/", "cannot be resolved"),
    ],
)
async def test_a_refusal_names_the_reason(url, reason):
    with pytest.raises(RefusedUrl, match=reason):
        await check(url)


@settings(derandomize=True, max_examples=300)
@given(st.text("ab1.:/[]@%#?\\-xnü。", max_size=12))
def test_any_text_is_a_url_or_a_refusal(text):
    try:
        assert asyncio.run(check(f"https://{text}", PUBLIC))
    except RefusedUrl as refusal:
        assert refusal.field == "url"


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("Hooks.Test", "http://hooks.test:81/", "http://sub.hooks.test/"),
        ("hooks.test:443", "https://hooks.test/", "https://hooks.test:444/"),
        ("10.0.0.1", "http://10.0.0.1/", "https://hooks.test/"),
        ("fd00::1", "http://[fd00:0::1]:9000/", "https://[fd00::2]/"),
        ("[fd00::1]:9000", "http://[fd00::1]:9000/", "http://[fd00::1]/"),
    ],
)
async def test_the_operator_allows_a_host_or_a_host_and_port(entry, allowed, refused):
    assert await check(allowed, ["10.0.0.1"], [entry])
    with pytest.raises(RefusedUrl):
        await check(refused, ["10.0.0.1"], [entry])


@pytest.mark.parametrize("entry", ["", "http://hooks.test", "10.0.0.0/8", "*.hooks.test", "hooks.test:x"])
def test_a_bad_exception_is_an_error_in_the_settings(entry):
    with pytest.raises(ValidationError, match="allow_hosts"):
        Config.model_validate({"callbacks": {"allow_hosts": [entry]}})
