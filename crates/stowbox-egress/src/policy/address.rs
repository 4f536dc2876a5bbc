//! Tells public addresses from those of the host and its private networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The addresses that an allowed name may resolve to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AddressScope {
    /// The name matched a wildcard or `public`, so anyone may have chosen its address.
    PublicOnly,
    /// The user named this exact host, so it may be private.
    Anywhere,
}

impl AddressScope {
    pub(crate) fn admits(self, address: IpAddr) -> bool {
        match (self, address.to_canonical()) {
            (Self::Anywhere, _) => true,
            (Self::PublicOnly, own @ IpAddr::V4(address)) => is_public_v4(address) && !is_own(own),
            (Self::PublicOnly, own @ IpAddr::V6(address)) => is_public_v6(address) && !is_own(own),
        }
    }
}

/// Returns whether one of this machine's network interfaces has `address`. A connection to it would
/// come from inside, and so pass the firewall. `lo` is left out, since a public address on it
/// belongs to a shared service.
fn is_own(address: IpAddr) -> bool {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.iter().any(|interface| interface.name != "lo" && interface.ip() == address)
}

/// Returns whether `address` is neither the host's nor on one of its private networks.
pub fn is_public_address(address: IpAddr) -> bool {
    AddressScope::PublicOnly.admits(address)
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let special = matches!(
        address.octets(),
        [0, ..] // "this network", which Linux takes for the host itself
            | [100, 64..=127, ..] // carrier-grade NAT, and VPNs such as Tailscale
            | [168, 63, 129, 16] // Azure's host agent
            | [192, 0, 0, _] // protocol assignments
            | [198, 18..=19, ..] // benchmarking
            | [224..=255, ..] // multicast, reserved and broadcast
    );
    !(special
        || address.is_loopback()
        || address.is_private()
        || address.is_link_local()
        || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        // Protocol assignments (Teredo among them) and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => false,
        [first, ..] => (0x2000..=0x3fff).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_the_host_and_its_networks_need_a_rule_that_names_them() {
        let addresses = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.9.9.9 \
            168.63.129.16 169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 \
            192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 \
            64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1 fd00:ec2::254 \
            fe80::1 fec0::1 ff02::1";
        for address in addresses.split_whitespace().map(|text| text.parse().unwrap()) {
            assert!(!AddressScope::PublicOnly.admits(address), "{address}");
            assert!(AddressScope::Anywhere.admits(address), "{address}");
        }
    }

    #[test]
    fn their_neighbours_are_public() {
        let addresses = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 \
            172.32.0.0 198.20.0.0 223.255.255.255 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2001:200::1 \
            2002:b00:1:: 2a00::1";
        for address in addresses.split_whitespace().map(|text| text.parse().unwrap()) {
            assert!(AddressScope::PublicOnly.admits(address), "{address}");
        }
    }
}
