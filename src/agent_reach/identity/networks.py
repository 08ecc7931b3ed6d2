"""Lists of addresses and networks, such as those from which an app may call."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_interface, ip_network

Network = IPv4Network | IPv6Network
_MAPPED_PREFIX = 96


def network_of(text: str) -> str:
    """An address or a network, spelt in one way only. Raises ValueError."""
    try:
        given = ip_interface(text.strip())
    except ValueError:
        given = None
    if given is None or "%" in text:
        raise ValueError("must be an address or a network, such as 203.0.113.7 or 10.0.0.0/8, and not a name")
    network = given.network
    if given.ip != network.network_address:
        raise ValueError(f"write {given.ip} for the one address, or {network} for its whole network")
    if isinstance(network, IPv6Network) and (first := network.network_address.ipv4_mapped):
        network = IPv4Network((first, network.prefixlen - _MAPPED_PREFIX))
    return str(network.network_address if network.num_addresses == 1 else network)


def proxy_network(text: str) -> str:
    network = network_of(text)
    if network.endswith("/0"):
        raise ValueError(f"{network} would let every client choose its own address: name only your proxies")
    return network


@lru_cache(maxsize=4096)
def address_of(text: str) -> IPv4Address | IPv6Address | None:
    """A proxy that listens on both families writes an IPv4 client as `::ffff:a.b.c.d`."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


class Networks:
    def __init__(self, networks: list[str]) -> None:
        self._networks: list[Network] = [ip_network(each) for each in networks]

    def __contains__(self, text: str) -> bool:
        """What is not an address is in none."""
        address = address_of(text)
        return address is not None and any(address in network for network in self._networks)
