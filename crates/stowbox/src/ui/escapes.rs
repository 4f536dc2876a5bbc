//! Strips dangerous escape sequences from a command's output.
//!
//! Those are the control strings (OSC, DCS, APC), which can read and set the clipboard, transfer
//! files, and pass through tmux. A parser such as `vte` is not used, as it does not preserve the
//! bytes.

const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const DELETE: u8 = 0x7f;
/// In UTF-8, the first byte of each 8-bit control.
const C1_LEAD: u8 = 0xc2;
const C1_STRING_END: u8 = 0x9c;

/// The operating system commands that pass: titles, colours, links and prompt marks.
const HARMLESS_COMMANDS: [u16; 13] = [0, 1, 2, 4, 8, 10, 11, 12, 104, 110, 111, 112, 133];

/// A filter over one stream, whose chunks may split a sequence anywhere.
///
/// It holds back the start of a code until it is known to be harmless, so neither a second stream nor
/// what is dropped in between can complete one.
#[derive(Clone, Copy)]
pub(super) enum EscapeFilter {
    Text,
    AfterEscape,
    AfterLead,
    /// In the number of an operating system command.
    InNumber(Option<u16>),
    /// In a string that is dropped.
    InString,
    /// In a dropped string, after a byte that may start its terminator.
    InStringAfter(u8),
}

impl EscapeFilter {
    /// Returns the part of `bytes` that is safe for a terminal.
    pub(super) fn filter(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut safe = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            *self = self.step(byte, &mut safe);
        }
        safe
    }

    fn step(self, byte: u8, safe: &mut Vec<u8>) -> Self {
        let mut pass = |bytes: &[u8], next| {
            safe.extend(bytes);
            next
        };
        match (self, byte) {
            (Self::Text | Self::AfterEscape, ESC) => Self::AfterEscape,
            (Self::Text | Self::AfterEscape, C1_LEAD) => Self::AfterLead,
            (Self::AfterEscape, b']') => Self::InNumber(None),
            (Self::AfterEscape, b'P' | b'X' | b'^' | b'_')
            | (Self::AfterLead, 0x90 | 0x98 | 0x9d..=0x9f) => Self::InString,
            (Self::AfterEscape, b' '..DELETE) => pass(&[ESC, byte], Self::Text),
            // A terminal may skip other bytes and go on with the code, so the escape is dropped.
            (Self::Text | Self::AfterEscape, _) => pass(&[byte], Self::Text),
            (Self::AfterLead, 0x80..=0xbf) => pass(&[C1_LEAD, byte], Self::Text),
            (Self::AfterLead, _) => pass("\u{fffd}".as_bytes(), Self::Text).step(byte, safe),

            (Self::InNumber(number), b'0'..=b'9') => {
                let tens = number.unwrap_or(0).saturating_mul(10);
                Self::InNumber(Some(tens.saturating_add((byte - b'0').into())))
            }
            (Self::InNumber(Some(number)), b';' | BELL | ESC)
                if HARMLESS_COMMANDS.contains(&number) =>
            {
                // The semicolon ends the number, whatever follows.
                let next = pass(format!("\x1b]{number};").as_bytes(), Self::Text);
                if byte == b';' { next } else { next.step(byte, safe) }
            }
            (Self::InNumber(_), _) => Self::InString.step(byte, safe),

            (Self::InStringAfter(ESC), b'\\')
            | (Self::InStringAfter(C1_LEAD), C1_STRING_END)
            | (Self::InString, BELL | CANCEL | SUBSTITUTE) => Self::Text,
            (Self::InStringAfter(ESC), _) => Self::AfterEscape.step(byte, safe),
            (Self::InStringAfter(_), _) => Self::InString.step(byte, safe),
            (Self::InString, ESC | C1_LEAD) => Self::InStringAfter(byte),
            // A newline ends a string, so that an unterminated one, as in a binary file, hides only
            // one line.
            (Self::InString, b'\n') => pass(b"\n", Self::Text),
            (Self::InString, _) => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Filters `text`, and checks that no cut changes the result.
    fn filtered(text: impl AsRef<[u8]>) -> String {
        let text = text.as_ref();
        let whole = { EscapeFilter::Text }.filter(text);
        for cut in 0..text.len() {
            let mut filter = EscapeFilter::Text;
            assert_eq!([filter.filter(&text[..cut]), filter.filter(&text[cut..])].concat(), whole);
        }
        String::from_utf8_lossy(&whole).into_owned()
    }

    #[test]
    fn what_draws_passes_unchanged() {
        let text = "\x1b[1;31m£ é 日本\x1b[0m\r\n\x1b7\x1b(B\x1b]0;title\x07\x1b]8;;https://a.test\x1b\\link";
        assert_eq!(filtered(text), text);
    }

    #[test]
    fn control_strings_are_dropped_however_they_are_spelled() {
        for code in [
            "\x1b]52;c;eA==\x07",
            "\x1b]052;c;?\x1b\\",
            "\x1b]5\x002;c;eA==\x07",
            "\x1b]65536;x\x07",
            "\u{9d}52;c;eA==\u{9c}",
            "\x1b]1337;File=:eA==\x07",
            "\x1b_Gt=f;eA==\x1b\\",
            "\x1bPtmux;\x1b\x1b]52;c;eA==\x07",
        ] {
            assert_eq!(filtered(format!("a{code}b")), "ab", "{code:?}");
        }
        assert_eq!(filtered("\x1b]52;never ends\nnext"), "\nnext");
    }

    #[test]
    fn what_is_dropped_does_not_join_its_neighbours_into_a_code() {
        assert_eq!(filtered("\x1b\x1b]52;\x07]52;x"), "]52;x");
        assert_eq!(filtered("\x1b\0]52;x"), "\0]52;x");
        assert_eq!(filtered(b"\xc2\x1b]52;\x07\x9d52;x"), "\u{fffd}\u{fffd}52;x");
    }
}
