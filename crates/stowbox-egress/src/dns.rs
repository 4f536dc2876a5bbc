//! The sandbox's DNS server, which answers with synthetic addresses.
//!
//! A name that a rule covers gets its own address, which identifies the host when a program
//! connects. Any other name gets NXDOMAIN.
//!
//! Invariant: no query leads to a lookup outside, so DNS carries nothing out.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;

use stowbox_util::lock;

use crate::policy::{Allowlist, Host};

/// The block is reserved for benchmarks, so no real host is in it.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: u32 = 16_384;
const HEADER_BYTES: usize = 12;
/// The type `A` and the class `IN`.
const IPV4_ADDRESS: [u8; 4] = [0, 1, 0, 1];
const SECONDS_TO_LIVE: u32 = 60;

#[derive(Default)]
pub(crate) struct DnsServer(Mutex<DnsTable>);

#[derive(Default)]
struct DnsTable {
    addresses: HashMap<Host, Ipv4Addr>,
    hosts: HashMap<IpAddr, Host>,
}

#[derive(Clone, Copy)]
enum ResponseCode {
    Found = 0,
    Failure = 2,
    NoSuchName = 3,
}

impl DnsServer {
    /// Returns the host that `address` was issued for, or else the address itself.
    pub(crate) fn host_at(&self, address: IpAddr) -> Host {
        lock(&self.0).hosts.get(&address).cloned().unwrap_or(Host::Address(address))
    }

    /// Returns the response to a datagram, or `None` if it is not a query for one name.
    pub(crate) fn answer(&self, datagram: &[u8], allowlist: &Allowlist) -> Option<Vec<u8>> {
        let (name, question) = read_question(datagram)?;
        let wants_address = question.ends_with(&IPV4_ADDRESS);
        let host = name.and_then(|name| Host::parse(&name).ok());
        let (code, address) = match host.filter(|host| matches!(host, Host::Name(_))) {
            Some(host) if host.is_loopback() => (ResponseCode::Found, Some(Ipv4Addr::LOCALHOST)),
            Some(host) if allowlist.covers(&host) => match self.address_of(host) {
                Some(address) => (ResponseCode::Found, Some(address)),
                None => (ResponseCode::Failure, None),
            },
            Some(host) if wants_address => {
                allowlist.record_refused(&host.on_any_port());
                (ResponseCode::NoSuchName, None)
            }
            _ => (ResponseCode::NoSuchName, None),
        };
        let address = address.filter(|_| wants_address);

        let (is_response, wants_recursion, has_recursion) = (0x80, datagram[2] & 1, 0x80);
        let flags = [is_response | wants_recursion, has_recursion | code as u8];
        let counts = [0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        let mut response = [&datagram[..2], &flags, &counts, question].concat();
        if let Some(address) = address {
            let (name_as_in_question, length) = ([0xc0, 12], [0, 4]);
            let (life, octets) = (SECONDS_TO_LIVE.to_be_bytes(), address.octets());
            response.extend(
                [&name_as_in_question[..], &IPV4_ADDRESS, &life, &length, &octets].concat(),
            );
        }
        Some(response)
    }

    fn address_of(&self, host: Host) -> Option<Ipv4Addr> {
        let DnsTable { addresses, hosts } = &mut *lock(&self.0);
        if let Some(address) = addresses.get(&host) {
            return Some(*address);
        }
        let count = u32::try_from(hosts.len()).ok().filter(|count| *count < MAX_NAMES)?;
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS + count);
        hosts.insert(address.into(), host.clone());
        addresses.insert(host, address);
        Some(address)
    }
}

/// Returns the name in a standard query, if it is text, and the whole question as it was sent.
fn read_question(datagram: &[u8]) -> Option<(Option<String>, &[u8])> {
    let ([_, _, 0..=7, _, 0, 1, ..], question) = datagram.split_first_chunk::<HEADER_BYTES>()?
    else {
        return None;
    };
    let (mut labels, mut end) = (Vec::new(), 0);
    // A longer label would be a pointer, and nothing comes before the first name to point at.
    while let length @ 1.. = usize::from(*question.get(end).filter(|length| **length < 64)?) {
        labels.push(question.get(end + 1..=end + length)?);
        end += 1 + length;
    }
    let name = String::from_utf8(labels.join(&b'.')).ok();
    Some((name, question.get(..end + 1 + IPV4_ADDRESS.len())?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn query(name: &str, kind: u8) -> Vec<u8> {
        let mut bytes = vec![0xab, 0xcd, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        for label in name.split('.') {
            bytes.push(label.len().try_into().unwrap());
            bytes.extend(label.bytes());
        }
        [bytes, vec![0, 0, kind, 0, 1]].concat()
    }

    fn allowlist(rule: &str) -> Allowlist {
        Allowlist::new(vec![rule.parse().unwrap()], None, None)
    }

    /// Returns the response's code, and its address.
    fn ask(names: &DnsServer, allowlist: &Allowlist, name: &str, kind: u8) -> (u8, Option<IpAddr>) {
        let response = names.answer(&query(name, kind), allowlist).unwrap();
        let address = response.last_chunk::<4>().filter(|_| response[7] == 1);
        (response[3] & 15, address.map(|octets| IpAddr::from(*octets)))
    }

    #[test]
    fn a_covered_name_keeps_one_address_which_leads_back_to_it() {
        let (names, allowlist) = (DnsServer::default(), allowlist("*.example.test:5432"));
        let (code, address) = ask(&names, &allowlist, "db.example.test", 1);
        assert_eq!((code, address), ask(&names, &allowlist, "DB.Example.test", 1));
        assert_eq!(names.host_at(address.unwrap()).to_string(), "db.example.test");
        assert_ne!(ask(&names, &allowlist, "other.example.test", 1).1, address);
        assert_eq!(ask(&names, &allowlist, "db.example.test", 28), (0, None));
        assert_eq!(allowlist.report().refused, []);
    }

    #[test]
    fn any_other_name_does_not_exist_and_is_reported_once() {
        let (names, allowlist) = (DnsServer::default(), allowlist("example.test"));
        for (name, kind) in [("a.example.test", 1), ("a.example.test", 28), ("a b.test", 1)] {
            assert_eq!(ask(&names, &allowlist, name, kind), (3, None));
        }
        let [refused] = &allowlist.report().refused[..] else { panic!() };
        assert_eq!((refused.allow.to_string().as_str(), refused.count), ("a.example.test", 1));
    }

    #[test]
    fn past_the_limit_new_names_fail_and_old_ones_work() {
        let (names, allowlist) = (DnsServer::default(), allowlist("public"));
        (0..MAX_NAMES).for_each(|n| _ = names.address_of(Host::Name(format!("n{n}.test"))));
        assert_eq!(ask(&names, &allowlist, "more.test", 1), (2, None));
        assert_eq!(ask(&names, &allowlist, "n0.test", 1), (0, Some([198, 18, 0, 1].into())));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_query_is_ignored_or_answered(at in 0..32_usize, byte: u8, length in 0..40_usize) {
            let mut datagram = query("www.example.test", 1);
            datagram[at] = byte;
            datagram.truncate(length);
            if let Some(response) = DnsServer::default().answer(&datagram, &allowlist("public")) {
                prop_assert_eq!(&response[..2], &datagram[..2]);
            }
        }
    }
}
