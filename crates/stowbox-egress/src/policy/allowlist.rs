//! The allowlist in force, which can change while the sandbox runs, and is wider during setup.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use stowbox_util::lock;
use tokio::sync::Notify;

use super::report::MAX_LISTED;
use super::{
    AddressFilter, AddressScope, Destination, Host, HostRule, NetworkReport, Reached, Refused,
};
use crate::EventCallback;

pub(crate) struct Allowlist {
    state: Mutex<AllowlistState>,
    on_reached: Option<EventCallback<Reached>>,
    on_refused: Option<EventCallback<Refused>>,
}

#[derive(Default)]
struct AllowlistState {
    rules: Vec<HostRule>,
    /// In force only while setup runs.
    setup_rules: Vec<HostRule>,
    /// Rules that were replaced. A loopback port among them still has its listener.
    former_rules: BTreeSet<HostRule>,
    filter: AddressFilter,
    report: NetworkReport,
    setup: Option<SetupPhase>,
}

#[derive(Default)]
struct SetupPhase {
    guards: usize,
    /// Every public address is open, besides the setup rules.
    is_public: bool,
    reached: BTreeSet<Destination>,
    /// The connections that only setup's rules allowed, each with the signal that closes it.
    connections: Vec<(Destination, AddressScope, Weak<Notify>)>,
}

impl AllowlistState {
    fn reach(&self, destination: &Destination) -> Option<AddressScope> {
        self.rules.iter().filter_map(|rule| rule.reach(destination)).max()
    }

    fn is_public_for_setup(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| setup.is_public)
    }

    fn rules_of_setup(&self) -> &[HostRule] {
        if self.setup.is_some() { &self.setup_rules } else { &[] }
    }

    /// Returns whether setup's own rules, rather than the run's, allow `destination`.
    fn is_allowed_by_setup(&self, destination: &Destination) -> bool {
        let names_it = |rule: &HostRule| !rule.is_public() && rule.reach(destination).is_some();
        self.rules_of_setup().iter().any(names_it)
            || (self.is_public_for_setup() && !self.rules.iter().any(names_it))
    }
}

impl Allowlist {
    pub(crate) fn new(
        rules: Vec<HostRule>,
        on_reached: Option<EventCallback<Reached>>,
        on_refused: Option<EventCallback<Refused>>,
    ) -> Self {
        Self {
            state: Mutex::new(AllowlistState { rules, ..AllowlistState::default() }),
            on_reached,
            on_refused,
        }
    }

    pub(crate) fn rules(&self) -> Vec<HostRule> {
        lock(&self.state).rules.clone()
    }

    pub(crate) fn setup_rules(&self) -> Vec<HostRule> {
        lock(&self.state).setup_rules.clone()
    }

    pub(crate) fn allow_for_setup(&self, rule: HostRule) {
        lock(&self.state).setup_rules.push(rule);
    }

    pub(crate) fn allow(&self, rule: HostRule) {
        let rules = &mut lock(&self.state).rules;
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }

    pub(crate) fn former_rules(&self) -> Vec<HostRule> {
        lock(&self.state).former_rules.iter().cloned().collect()
    }

    pub(crate) fn replace(&self, rules: Vec<HostRule>, filter: AddressFilter) {
        let state = &mut *lock(&self.state);
        state.former_rules.extend(std::mem::replace(&mut state.rules, rules));
        state.filter = filter;
    }

    /// Returns the address filter for a destination, or `None` if a rule names it.
    pub(crate) fn filter_for(&self, destination: &Destination) -> Option<AddressFilter> {
        let state = lock(&self.state);
        let names_it = |rule: &HostRule| !rule.is_public() && rule.reach(destination).is_some();
        let is_exempt = state.filter.deny.is_empty()
            || state.is_public_for_setup()
            || state.rules.iter().chain(state.rules_of_setup()).any(names_it);
        (!is_exempt).then(|| state.filter.clone())
    }

    /// Returns whether a connection to `host` could be admitted, on some port.
    pub(crate) fn covers(&self, host: &Host) -> bool {
        let state = lock(&self.state);
        state.is_public_for_setup()
            || state.rules.iter().chain(state.rules_of_setup()).any(|rule| rule.covers(host))
    }

    /// Checks a destination by name. If only the setup phase allows it, `hang_up` is notified when
    /// setup ends.
    pub(crate) fn admit(
        &self,
        destination: &Destination,
        hang_up: &Arc<Notify>,
    ) -> Option<AddressScope> {
        let mut state = lock(&self.state);
        let lasting = state.reach(destination);
        let named = state.setup_rules.iter().filter_map(|rule| rule.reach(destination)).max();
        let public = state.is_public_for_setup().then_some(AddressScope::PublicOnly);
        let Some(reach) = named.or(public) else { return lasting };
        let Some(SetupPhase { connections, .. }) =
            state.setup.as_mut().filter(|_| lasting < Some(reach))
        else {
            return lasting;
        };
        // One entry a connection is enough, as it has one upstream at a time.
        let hang_up = Arc::downgrade(hang_up);
        connections.retain(|(.., other)| other.strong_count() > 0 && !other.ptr_eq(&hang_up));
        connections.push((destination.clone(), reach, hang_up));
        Some(reach)
    }

    pub(crate) fn record_reached(&self, destination: &Destination) {
        let mut state = lock(&self.state);
        let new_entry = state.report.add_reached(destination);
        if state.is_allowed_by_setup(destination)
            && let Some(setup) = state.setup.as_mut().filter(|it| it.reached.len() < MAX_LISTED)
        {
            setup.reached.insert(destination.clone());
        }
        drop(state);
        if let (Some(entry), Some(on_reached)) = (new_entry, &self.on_reached) {
            on_reached(&entry);
        }
    }

    pub(crate) fn record_refused(&self, destination: &Destination) {
        let new_entry = lock(&self.state).report.add_refused(destination);
        if let (Some(entry), Some(on_refused)) = (new_entry, &self.on_refused) {
            on_refused(&entry);
        }
    }

    pub(crate) fn report(&self) -> NetworkReport {
        lock(&self.state).report.clone()
    }

    pub(crate) fn open_for_setup(self: &Arc<Self>, is_public: bool) -> SetupAccess {
        let mut state = lock(&self.state);
        let setup = state.setup.get_or_insert_default();
        (setup.guards, setup.is_public) = (setup.guards + 1, setup.is_public || is_public);
        SetupAccess { allowlist: Arc::clone(self) }
    }
}

/// A guard that keeps setup's hosts open. Dropping it closes them, and ends the connections that no
/// other rule allows.
#[must_use = "`public` closes when this is dropped"]
pub struct SetupAccess {
    allowlist: Arc<Allowlist>,
}

impl SetupAccess {
    /// Closes setup's hosts, and returns a rule for each that was reached and that the run's rules
    /// do not allow.
    pub fn finish(self) -> Vec<HostRule> {
        let state = lock(&self.allowlist.state);
        let reached = state.setup.iter().flat_map(|setup| &setup.reached);
        reached.map(HostRule::from).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Drop for SetupAccess {
    fn drop(&mut self) {
        let mut state = lock(&self.allowlist.state);
        let ended = state.setup.take_if(|setup| {
            setup.guards -= 1;
            setup.guards == 0
        });
        for (destination, reach, hang_up) in ended.into_iter().flat_map(|setup| setup.connections) {
            if let Some(hang_up) = hang_up.upgrade()
                && state.reach(&destination) < Some(reach)
            {
                hang_up.notify_one();
            }
        }
    }
}
