//! What a guest sends its keeper: any bytes give frames and messages, or an error.

#![no_main]

#[path = "../../crates/stowbox-sandbox/src"]
mod sandbox {
    pub mod account;
    pub mod channel;
    pub mod command;
    pub mod error;
    pub mod limits;
    pub mod protocol;
    pub mod restriction;
    pub mod spec;
    pub mod subordinate;
}

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use channel::{Channel, Frame};
use protocol::{GuestReply, GuestRequest, PendingConnect, ReaperRequest, Startup};
use sandbox::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (sender, receiver) = Channel::pair().unwrap();
    File::from(OwnedFd::from(sender)).write_all(input).unwrap();
    let mut rest = input;
    while let Ok(frame) = receiver.receive_frame() {
        let sent = rest.split_off(..5 + frame.bytes.len()).unwrap();
        assert_eq!((sent[0], &sent[5..]), (frame.tag, &frame.bytes[..]));
        read_as_each_message(&frame);
    }
    // Few mutations keep a frame's length right, so the input also stands for one payload.
    read_as_each_message(&Frame { tag: 0, bytes: input.into(), descriptors: Vec::new() });
});

fn read_as_each_message(frame: &Frame) {
    let _ = (
        frame.message::<GuestRequest>(),
        frame.message::<ReaperRequest>(),
        frame.message::<PendingConnect>(),
    );
    let failure = match (frame.message(), frame.message()) {
        (Ok(GuestReply::Failed(failure)), _) | (_, Ok(Startup::Denied(failure))) => failure,
        (Ok(GuestReply::Exited(exit)), _) => return drop(exit.code().to_string()),
        _ => return,
    };
    let error = error::Error::from(failure);
    let _ = (format!("{error:?}"), error.hint());
}
