//! The rules in force, which can grow while the sandbox runs, and the setup phase's wider ones.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use super::report::MAX_LISTED;
use super::{AddressFilter, Destination, Host, HostRule, Reach, Reached, Refused, Report};
use crate::{Callback, lock};

pub(crate) struct Gate {
    state: Mutex<State>,
    on_reached: Option<Callback<Reached>>,
    on_refused: Option<Callback<Refused>>,
}

#[derive(Default)]
struct State {
    rules: Vec<HostRule>,
    /// In force only while setup runs.
    setup_rules: Vec<HostRule>,
    /// Those that were replaced. A loopback port among them still has its listener.
    former_rules: BTreeSet<HostRule>,
    filter: AddressFilter,
    report: Report,
    setup: Option<Setup>,
}

#[derive(Default)]
struct Setup {
    guards: usize,
    /// Every public address is open, besides the setup rules.
    is_public: bool,
    reached: BTreeSet<Destination>,
    /// Connections that no lasting rule admitted, each with the signal that ends it.
    guests: Vec<(Destination, Reach, Weak<Notify>)>,
}

impl State {
    fn reach(&self, destination: &Destination) -> Option<Reach> {
        self.rules.iter().filter_map(|rule| rule.reach(destination)).max()
    }

    fn is_public_for_setup(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| setup.is_public)
    }

    fn rules_of_setup(&self) -> &[HostRule] {
        if self.setup.is_some() { &self.setup_rules } else { &[] }
    }

    /// Says whether setup would have reached `destination` with no rule of the run's.
    fn is_setups_own(&self, destination: &Destination) -> bool {
        let names_it = |rule: &HostRule| !rule.is_public() && rule.reach(destination).is_some();
        self.rules_of_setup().iter().any(names_it)
            || (self.is_public_for_setup() && !self.rules.iter().any(names_it))
    }
}

impl Gate {
    pub(crate) fn new(
        rules: Vec<HostRule>,
        on_reached: Option<Callback<Reached>>,
        on_refused: Option<Callback<Refused>>,
    ) -> Self {
        Self { state: Mutex::new(State { rules, ..State::default() }), on_reached, on_refused }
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

    /// Returns the filter that holds for a destination, which is none if a rule names it.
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

    /// Judges a destination by its name. If only the setup phase admits it, `hang_up` is
    /// notified when that ends.
    pub(crate) fn admit(&self, destination: &Destination, hang_up: &Arc<Notify>) -> Option<Reach> {
        let mut state = lock(&self.state);
        let lasting = state.reach(destination);
        let named = state.setup_rules.iter().filter_map(|rule| rule.reach(destination)).max();
        let public = state.is_public_for_setup().then_some(Reach::PublicOnly);
        let Some(reach) = named.or(public) else { return lasting };
        let Some(Setup { guests, .. }) = state.setup.as_mut().filter(|_| lasting < Some(reach))
        else {
            return lasting;
        };
        // One entry a connection is enough, as it has one upstream at a time.
        let hang_up = Arc::downgrade(hang_up);
        guests.retain(|(.., other)| other.strong_count() > 0 && !other.ptr_eq(&hang_up));
        guests.push((destination.clone(), reach, hang_up));
        Some(reach)
    }

    pub(crate) fn record_reached(&self, destination: &Destination) {
        let mut state = lock(&self.state);
        let new_entry = state.report.add_reached(destination);
        if state.is_setups_own(destination)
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

    pub(crate) fn report(&self) -> Report {
        lock(&self.state).report.clone()
    }

    pub(crate) fn open_for_setup(self: &Arc<Self>, is_public: bool) -> SetupAccess {
        let mut state = lock(&self.state);
        let setup = state.setup.get_or_insert_default();
        (setup.guards, setup.is_public) = (setup.guards + 1, setup.is_public || is_public);
        SetupAccess { gate: Arc::clone(self) }
    }
}

/// Keeps setup's hosts open. Dropping it closes them again, and ends the connections that nothing
/// else admits.
#[must_use = "`public` closes when this is dropped"]
pub struct SetupAccess {
    gate: Arc<Gate>,
}

impl SetupAccess {
    /// Closes them, and returns a rule for each host that was reached, unless a lasting rule opened it.
    pub fn finish(self) -> Vec<HostRule> {
        let state = lock(&self.gate.state);
        let reached = state.setup.iter().flat_map(|setup| &setup.reached);
        reached.map(HostRule::from).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Drop for SetupAccess {
    fn drop(&mut self) {
        let mut state = lock(&self.gate.state);
        let ended = state.setup.take_if(|setup| {
            setup.guards -= 1;
            setup.guards == 0
        });
        for (destination, reach, hang_up) in ended.into_iter().flat_map(|setup| setup.guests) {
            if let Some(hang_up) = hang_up.upgrade()
                && state.reach(&destination) < Some(reach)
            {
                hang_up.notify_one();
            }
        }
    }
}
