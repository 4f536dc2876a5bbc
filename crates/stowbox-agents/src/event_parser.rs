//! Splits an agent's stdout into lines, and has that agent turn each into events.

use crate::events::{Event, TurnOutcome, TurnState, TurnUsage, parse_line};
use crate::kind::AgentKind;

/// A longer line is dropped, which bounds memory.
const MAX_LINE: usize = 16 << 20;

/// Reads one headless turn's stdout.
#[derive(Debug)]
pub struct EventParser {
    line: Vec<u8>,
    overlong: bool,
    turn_state: TurnState,
}

impl EventParser {
    /// `earlier` is the usage of earlier turns, which some agents include in their totals.
    pub fn new(agent: AgentKind, earlier: TurnUsage) -> Self {
        let turn_state = TurnState::new(agent, earlier);
        Self { line: Vec::new(), overlong: false, turn_state }
    }

    /// Takes the next bytes, split anywhere, and returns the events that they complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Event> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.overlong |= self.line.len() + piece.len() > MAX_LINE;
            if !self.overlong {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        std::mem::take(&mut self.turn_state.events)
    }

    /// Ends the turn, and returns its last events and its outcome.
    ///
    /// `exit_code` is 128+N for a signal. `stderr`, or its tail, gives the cause of a failure that
    /// the agent did not report on stdout.
    pub fn finish(mut self, exit_code: i32, stderr: &str) -> (Vec<Event>, TurnOutcome) {
        self.end_line();
        self.turn_state.finish(exit_code, stderr)
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if !std::mem::take(&mut self.overlong)
            && let Some(value) = parse_line(&line)
        {
            self.turn_state.agent.agent().read_event(&value, &mut self.turn_state);
        }
    }
}
