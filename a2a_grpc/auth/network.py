"""Rules about addresses. Nothing here looks a name up."""

from ipaddress import IPv4Address, IPv6Address, ip_address


def parse_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def is_loopback(host: str) -> bool:
    address = parse_ip(host)
    return address.is_loopback if address else host.lower() == "localhost"
