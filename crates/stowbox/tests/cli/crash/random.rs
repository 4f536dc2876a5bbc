//! `kill -9` at random instants, to the client, the keeper and the sweeper.
//!
//! `STOWBOX_TEST_KILLS` sets how many kills must land, and `STOWBOX_TEST_SEED` picks other instants.

use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{JOB, Scene};
use crate::support::{Running, setting};

struct Dice(u64);

impl Dice {
    /// Returns a number from 0 up to 1, by xorshift.
    fn roll(&mut self) -> f64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        f64::from(u32::try_from(self.0 >> 32).unwrap()) / f64::from(u32::MAX)
    }
}

/// Returns a descriptor for the client's keeper, if that has started and not ended.
fn keeper_of(client: &Running) -> Option<OwnedFd> {
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", client.id())).ok()?;
    let pid = children.split_whitespace().next()?;
    let pidfd = pidfd_open(Pid::from_raw(pid.parse().ok()?)?, PidfdFlags::empty()).ok()?;
    std::fs::read(format!("/proc/{pid}/cmdline")).ok()?.ends_with(b"__keeper\0").then_some(pidfd)
}

fn kill(process: Running) -> bool {
    process.signal(Signal::KILL);
    process.wait().code.is_none()
}

#[test]
fn random_kills_lose_nothing_and_leave_nothing() {
    let mut dice = Dice(setting("STOWBOX_TEST_SEED", 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let clean = Scene::new();
    let start = Instant::now();
    clean.env.run(&clean.options(&[]), JOB).success();
    let whole_run = start.elapsed();

    let (mut clients, mut keepers, mut sweepers) = (0, 0, 0);
    while clients + keepers + sweepers < setting("STOWBOX_TEST_KILLS", 30) {
        let scene = Scene::new();
        let client = scene
            .env
            .start_run(&scene.options(if dice.roll() < 0.3 { &["--rm"] } else { &[] }), JOB);
        sleep(whole_run.mul_f64(dice.roll()));
        let keeper = keeper_of(&client);
        let victim = keeper.as_ref().filter(|_| dice.roll() < 0.8);
        let is_keeper_killed =
            victim.is_some_and(|keeper| pidfd_send_signal(keeper, Signal::KILL).is_ok());
        // A client whose keeper has died finishes the run itself, so this can land in a finisher too.
        sleep(whole_run.mul_f64(dice.roll() * dice.roll() * 0.3));
        keepers += u64::from(is_keeper_killed);
        let keeper = keeper.or_else(|| keeper_of(&client));
        clients += u64::from(kill(client));
        while is_keeper_killed && !scene.env.ps().is_empty() && dice.roll() < 0.85 {
            let sweeper = scene.env.spawn(&["sweep"]);
            sleep(whole_run.mul_f64(dice.roll() * 0.4));
            sweepers += u64::from(kill(sweeper));
        }
        // A keeper that outlived its client may not even have made its record yet.
        keeper.inspect(|keeper| {
            assert_eq!(poll(&mut [PollFd::new(keeper, PollFlags::IN)], None), Ok(1))
        });
        scene.assert_promises_hold();
    }
    println!("killed {clients} clients, {keepers} keepers and {sweepers} sweepers");
}
