"""Which IP addresses are public, by the IANA special-purpose registries."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# The first range that holds an address names it. The standard library's own list differs between Python versions.
RANGES = [
    (ip_network(network), kind)
    for kind, networks in {
        "unspecified": "0.0.0.0/8 ::/128",
        "loopback": "127.0.0.0/8 ::1/128",
        "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
        "link-local": "169.254.0.0/16 fe80::/10",
        "carrier-grade NAT": "100.64.0.0/10",
        "documentation or test": "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 198.18.0.0/15 "
        "2001:db8::/32 3fff::/20 2001:2::/48",
        "multicast": "224.0.0.0/4 ff00::/8",
        # In IPv6 that is all but 2000::/3, and in it the protocol assignments, Teredo among them.
        "reserved": "192.0.0.0/24 192.88.99.0/24 240.0.0.0/4 ::/3 4000::/2 8000::/1 2001::/23",
    }.items()
    for network in networks.split()
]
NAT64 = ip_network("64:ff9b::/96")
ISATAP_MARKS = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


@lru_cache(maxsize=4096)
def special_kind(text: str) -> str | None:
    """What keeps the address from being public, such as "loopback"; None if it is public."""
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return _range_of(address)
    last_four = IPv4Address(address.packed[12:])
    if address.ipv4_mapped or address in NAT64:
        return _range_of(last_four)
    tunnelled = (address.sixtofour, last_four if address.packed[8:12] in ISATAP_MARKS else None)
    return next(filter(None, (_range_of(each) for each in (address, *tunnelled) if each is not None)), None)


def _range_of(address: IPv4Address | IPv6Address) -> str | None:
    return next((kind for network, kind in RANGES if address in network), None)
