//! Checks, follow-ups, tasks for a living sandbox, attempts and the budget.

mod attempts;
mod budget;
mod check;
mod follow_up;
mod living;
mod on_finish;
