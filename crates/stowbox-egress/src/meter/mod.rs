//! Counts the tokens that model responses report, and holds requests to a budget.
//!
//! A request's cost is known only from its response. So each request in flight reserves a high
//! estimate, and one that finds the budget reserved waits for the others to be counted. Far from
//! the limit requests run side by side; close to it they run one at a time.

mod fetches;
mod request;
mod route;
mod scan;
mod usage;

use std::sync::{Arc, Mutex};

use stowbox_util::lock;
use tokio::sync::Notify;

pub(crate) use fetches::{Fetch, Fetches};
pub(crate) use request::CostEstimate;
pub(crate) use route::{ModelApi, Route};
use scan::UsageScanner;
pub use usage::Usage;

use crate::EventCallback;

const MAX_IN_FLIGHT: usize = 32;

/// What a sandbox may spend on models.
#[derive(Clone, Default)]
pub struct TokenBudget {
    /// Requests are refused once [`Usage::counted`] has reached this.
    pub max_tokens: Option<u64>,
    /// Called with the new total after each counted response.
    pub on_usage: Option<EventCallback<Usage>>,
    /// Called once, when the response that reaches the limit has ended.
    pub on_spent: Option<EventCallback<Usage>>,
}

pub(crate) struct TokenMeter {
    budget: TokenBudget,
    state: Mutex<MeterState>,
    settled: Notify,
}

#[derive(Default)]
struct MeterState {
    total: Usage,
    /// The count at which requests are refused.
    limit: Option<u64>,
    in_flight: usize,
    reserved: u64,
    /// The cost of the most expensive response so far. A request's context may be stored with the
    /// provider, and then its size is no guide.
    max_cost: u64,
    announced_spent: bool,
}

impl MeterState {
    fn left(&self) -> u64 {
        self.limit.unwrap_or(u64::MAX).saturating_sub(self.total.counted())
    }
}

impl TokenMeter {
    pub(crate) fn new(budget: TokenBudget) -> Self {
        let state = Mutex::new(MeterState { limit: budget.max_tokens, ..MeterState::default() });
        Self { budget, state, settled: Notify::new() }
    }

    pub(crate) fn renew(&self, max_tokens: u64) {
        let mut state = lock(&self.state);
        state.limit = Some(state.total.counted().saturating_add(max_tokens));
        state.announced_spent = false;
    }

    pub(crate) fn is_spent(&self) -> bool {
        lock(&self.state).left() == 0
    }

    pub(crate) fn usage(&self) -> Usage {
        lock(&self.state).total
    }

    /// Waits until the budget has room for a request. Returns `None` if it is spent.
    pub(crate) async fn admit(self: &Arc<Self>, cost: CostEstimate) -> Option<MeteredRequest> {
        loop {
            let settled = self.settled.notified();
            {
                let mut state = lock(&self.state);
                let left = state.left();
                if left == 0 {
                    break;
                }
                if state.reserved < left && state.in_flight < MAX_IN_FLIGHT {
                    let reserved = cost.reservation().max(state.max_cost);
                    state.reserved += reserved;
                    state.in_flight += 1;
                    return Some(MeteredRequest::new(Arc::clone(self), cost, reserved));
                }
            }
            settled.await;
        }
        self.announce_if_spent();
        None
    }

    fn announce_if_spent(&self) {
        let mut state = lock(&self.state);
        let is_first = state.left() == 0 && !std::mem::replace(&mut state.announced_spent, true);
        let total = state.total;
        drop(state);
        if is_first && let Some(on_spent) = &self.budget.on_spent {
            on_spent(&total);
        }
    }
}

/// An admitted request. Dropping it records its cost, however the request ended.
pub(crate) struct MeteredRequest {
    meter: Arc<TokenMeter>,
    cost: CostEstimate,
    reserved: u64,
    scanner: UsageScanner,
    /// The usage that has been charged for this request so far.
    charged: Usage,
    response_bytes: u64,
    billable: bool,
    complete: bool,
}

impl MeteredRequest {
    fn new(meter: Arc<TokenMeter>, cost: CostEstimate, reserved: u64) -> Self {
        Self {
            meter,
            cost,
            reserved,
            scanner: UsageScanner::default(),
            charged: Usage::default(),
            response_bytes: 0,
            billable: false,
            complete: false,
        }
    }

    /// Sets whether the provider may bill the request: it was sent, and has not been rejected.
    pub(crate) fn set_billable(&mut self, billable: bool) {
        self.billable = billable;
    }

    /// Takes the next piece of the response, before the client is given it.
    pub(crate) fn read(&mut self, piece: &[u8]) {
        self.response_bytes += piece.len() as u64;
        self.scanner.push(piece);
        if let Some(reported) = self.scanner.usage() {
            self.charge(reported);
        }
    }

    /// Records a response that was read to its end.
    pub(crate) fn complete(mut self) {
        self.complete = true;
    }

    fn charge(&mut self, usage: Usage) {
        lock(&self.meter.state).total.revise(&self.charged, &usage);
        self.charged = usage;
    }
}

impl Drop for MeteredRequest {
    fn drop(&mut self) {
        let reported = self.scanner.usage();
        if self.billable && !(self.complete && reported.is_some()) {
            self.charge(self.cost.estimate(reported, self.response_bytes));
        }
        let mut state = lock(&self.meter.state);
        state.in_flight -= 1;
        state.reserved -= self.reserved;
        state.max_cost = state.max_cost.max(self.charged.counted());
        let total = state.total;
        drop(state);

        self.meter.settled.notify_waiters();
        if self.charged.requests > 0
            && let Some(on_usage) = &self.meter.budget.on_usage
        {
            on_usage(&total);
        }
        self.meter.announce_if_spent();
    }
}
