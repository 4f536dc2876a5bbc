//! Counts the tokens that model responses report, and holds requests to a budget.
//!
//! A request's cost is known only from its response. So each request in flight reserves a high
//! guess, and one that finds the budget reserved waits for the others to be counted. Far from
//! the limit requests run side by side; close to it they run one at a time.

mod fetches;
mod request;
mod route;
mod scan;
mod usage;

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

pub(crate) use fetches::{Fetch, Fetches};
pub(crate) use request::Forecast;
pub(crate) use route::{Api, Route};
use scan::UsageScanner;
pub use usage::Usage;

use crate::{Callback, lock};

const MAX_IN_FLIGHT: usize = 32;

/// What a sandbox may spend on models.
#[derive(Clone, Default)]
pub struct Budget {
    /// Requests are refused once [`Usage::counted`] has reached this.
    pub max_tokens: Option<u64>,
    /// Called with the new total after each counted response.
    pub on_usage: Option<Callback<Usage>>,
    /// Called once, when the response that reaches the limit has ended.
    pub on_spent: Option<Callback<Usage>>,
}

pub(crate) struct Meter {
    budget: Budget,
    ledger: Mutex<Ledger>,
    settled: Notify,
}

#[derive(Default)]
struct Ledger {
    total: Usage,
    /// The count at which requests are refused.
    limit: Option<u64>,
    in_flight: usize,
    reserved: u64,
    /// The cost of the dearest response so far. The context of a request may be stored with the
    /// provider, and then its size says nothing.
    dearest: u64,
    announced_spent: bool,
}

impl Ledger {
    fn left(&self) -> u64 {
        self.limit.unwrap_or(u64::MAX).saturating_sub(self.total.counted())
    }
}

impl Meter {
    pub(crate) fn new(budget: Budget) -> Self {
        let ledger = Mutex::new(Ledger { limit: budget.max_tokens, ..Ledger::default() });
        Self { budget, ledger, settled: Notify::new() }
    }

    pub(crate) fn renew(&self, max_tokens: u64) {
        let mut ledger = lock(&self.ledger);
        ledger.limit = Some(ledger.total.counted().saturating_add(max_tokens));
        ledger.announced_spent = false;
    }

    pub(crate) fn is_spent(&self) -> bool {
        lock(&self.ledger).left() == 0
    }

    pub(crate) fn usage(&self) -> Usage {
        lock(&self.ledger).total
    }

    /// Waits until the budget has room for a request. Returns nothing if it is spent.
    pub(crate) async fn admit(self: &Arc<Self>, forecast: Forecast) -> Option<Ticket> {
        loop {
            let settled = self.settled.notified();
            {
                let mut ledger = lock(&self.ledger);
                let left = ledger.left();
                if left == 0 {
                    break;
                }
                if ledger.reserved < left && ledger.in_flight < MAX_IN_FLIGHT {
                    let reserved = forecast.reservation().max(ledger.dearest);
                    ledger.reserved += reserved;
                    ledger.in_flight += 1;
                    return Some(Ticket::new(Arc::clone(self), forecast, reserved));
                }
            }
            settled.await;
        }
        self.announce_if_spent();
        None
    }

    fn announce_if_spent(&self) {
        let mut ledger = lock(&self.ledger);
        let is_news = ledger.left() == 0 && !std::mem::replace(&mut ledger.announced_spent, true);
        let total = ledger.total;
        drop(ledger);
        if is_news && let Some(on_spent) = &self.budget.on_spent {
            on_spent(&total);
        }
    }
}

/// One admitted request. However it ends, dropping this settles its cost.
pub(crate) struct Ticket {
    meter: Arc<Meter>,
    forecast: Forecast,
    reserved: u64,
    scanner: UsageScanner,
    /// What the ledger holds for this request so far.
    charged: Usage,
    response_bytes: u64,
    billable: bool,
    complete: bool,
}

impl Ticket {
    fn new(meter: Arc<Meter>, forecast: Forecast, reserved: u64) -> Self {
        Self {
            meter,
            forecast,
            reserved,
            scanner: UsageScanner::default(),
            charged: Usage::default(),
            response_bytes: 0,
            billable: false,
            complete: false,
        }
    }

    /// Says whether the provider may bill the request: it was sent, and has not been rejected.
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

    /// Settles a response that was read to its end.
    pub(crate) fn complete(mut self) {
        self.complete = true;
    }

    fn charge(&mut self, usage: Usage) {
        lock(&self.meter.ledger).total.revise(&self.charged, &usage);
        self.charged = usage;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let reported = self.scanner.usage();
        if self.billable && !(self.complete && reported.is_some()) {
            self.charge(self.forecast.estimate(reported, self.response_bytes));
        }
        let mut ledger = lock(&self.meter.ledger);
        ledger.in_flight -= 1;
        ledger.reserved -= self.reserved;
        ledger.dearest = ledger.dearest.max(self.charged.counted());
        let total = ledger.total;
        drop(ledger);

        self.meter.settled.notify_waiters();
        if self.charged.requests > 0
            && let Some(on_usage) = &self.meter.budget.on_usage
        {
            on_usage(&total);
        }
        self.meter.announce_if_spent();
    }
}
