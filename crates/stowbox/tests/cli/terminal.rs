//! Commands on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::TestEnv;

/// stowbox on a terminal of its own, as a person would run it.
pub(crate) struct Terminal {
    master: File,
    child: Child,
    screen: String,
}

impl Terminal {
    pub(crate) fn open(env: &TestEnv, arguments: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        resize(&master, 30, 100);
        let peer = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = env.program("setsid");
        command.arg("--ctty").arg(env.binary()).args(arguments).env("TERM", "xterm-256color");
        let child = command.stdin(peer()).stdout(peer()).stderr(peer()).spawn().unwrap();
        Self { master, child, screen: String::new() }
    }

    pub(crate) fn types(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) {
        let mut buffer = [0; 4096];
        while !self.screen.contains(text) {
            let count = self.master.read(&mut buffer).unwrap_or(0);
            assert!(count > 0, "the terminal closed without {text:?}:\n{}", self.screen);
            self.screen += &String::from_utf8_lossy(&buffer[..count]);
        }
        self.screen = self.screen.split_once(text).unwrap().1.to_owned();
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        let _ = self.master.read_to_end(&mut Vec::new());
        self.child.wait().unwrap().code()
    }
}

fn resize(terminal: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

#[test]
fn exec_on_a_terminal_gets_one_that_follows_its_size_and_keys() {
    let env = TestEnv::new();
    let id = env.create(&["--timeout", "2m"]);
    let script = "trap 'stty size' WINCH; trap 'exit 7' INT; tty; stty size; read line; echo got $line on $TERM
                  while :; do sleep 0.1; done";
    let mut terminal = Terminal::open(&env, &["exec", &id, "--", "sh", "-c", script]);
    terminal.expect("/dev/pts/0");
    terminal.expect("30 100");
    terminal.types("keys\r");
    terminal.expect("got keys on xterm-256color");
    resize(&terminal.master, 41, 132);
    terminal.expect("41 132");
    terminal.types("\x03");
    assert_eq!(terminal.exit_code(), Some(7));
    assert!(
        tcgetattr(&terminal.master)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
    );
}

#[test]
fn sudo_on_a_terminal_gets_one_that_follows_its_size_and_keys() {
    let env = TestEnv::new();
    let script = "trap 'stty size' WINCH; trap 'exit 7' INT; stty size; read line </dev/tty; echo $line $USER
                  while :; do sleep 0.1; done";
    let arguments = ["run", "--timeout", "2m", "--", "sudo", "sh", "-c", script];
    let mut terminal = Terminal::open(&env, &arguments);
    terminal.expect("30 100");
    terminal.types("keys\r");
    terminal.expect("keys root");
    resize(&terminal.master, 41, 132);
    terminal.expect("41 132");
    terminal.types("\x03");
    assert_eq!(terminal.exit_code(), Some(7));
}

#[test]
fn an_interactive_shell_is_ended_by_stop() {
    let env = TestEnv::new();
    let mut terminal =
        Terminal::open(&env, &["run", "-w", "demo", "--timeout", "2m", "--", "bash", "--norc"]);
    terminal.types("echo $((6 * 7))\r");
    terminal.expect("42");
    let record = env.stowbox(&["stop", "demo", "--json"]).success().json();
    assert_eq!(record["signal"], "SIGHUP");
    assert_eq!(terminal.exit_code(), Some(129));
}

#[test]
fn exec_off_a_terminal_gets_pipes() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    env.exec(&id, "test -t 0 || test -t 1").exits_with(1);
}
