//! Turns a mail's HTML into the text that its client would have sent.
//!
//! No DOM is built, so the cost is linear however deep the tags nest. Bold and italics get no
//! markup, so that a command such as `/help` in bold is still recognised.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};

/// Each quoted line gets a `>` for each level, so this cap bounds the size of the output.
const MAX_QUOTE_DEPTH: usize = 8;

pub(super) fn to_text(html: &str) -> String {
    let (mut writer, mut emitter) = (TextWriter::default(), DefaultEmitter::default());
    emitter.naively_switch_states(true);
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        match token {
            Token::StartTag(tag) => writer.open(&tag),
            Token::EndTag(tag) => writer.close(&tag.name),
            Token::String(words) if !writer.is_hidden => {
                writer.push_text(&String::from_utf8_lossy(&words))
            }
            _ => {}
        }
    }
    writer.text.replace('\u{a0}', " ")
}

#[derive(Default)]
struct TextWriter {
    text: String,
    /// The pending line breaks, space and list or heading marker, written before the next word.
    breaks: usize,
    has_space: bool,
    mark: String,
    quotes: usize,
    /// For each open list, its last item's number, if it has numbers.
    lists: Vec<Option<usize>>,
    link: Option<String>,
    is_hidden: bool,
    is_preformatted: bool,
}

impl TextWriter {
    fn open(&mut self, tag: &StartTag<()>) {
        let attribute =
            |name: &str| Some(String::from_utf8_lossy(tag.attributes.get(name.as_bytes())?));
        self.breaks = self.breaks.max(breaks_around(&tag.name));
        match tag.name.as_slice() {
            b"br" => self.breaks += 1,
            b"blockquote" => self.quotes += 1,
            b"ul" => self.lists.push(None),
            b"ol" => self.lists.push(Some(0)),
            b"li" => {
                let number = self.lists.last_mut().and_then(Option::as_mut);
                self.mark = number.map_or("- ".into(), |number| {
                    *number += 1;
                    format!("{number}. ")
                });
            }
            &[b'h', level @ b'1'..=b'6'] => self.mark = "#".repeat((level - b'0').into()) + " ",
            b"a" => {
                self.link = attribute("href").filter(|url| url.starts_with("http")).map(Into::into)
            }
            b"img" => {
                if let Some(title) = attribute("alt").filter(|title| !title.is_empty()) {
                    self.push_text(&format!("[image: {title}]"));
                }
            }
            b"s" | b"del" | b"strike" => self.push_word("~~"),
            b"pre" => self.is_preformatted = true,
            b"script" | b"style" | b"title" => self.is_hidden = true,
            _ => {}
        }
    }

    fn close(&mut self, name: &[u8]) {
        self.breaks = self.breaks.max(breaks_around(name));
        match name {
            b"blockquote" => self.quotes = self.quotes.saturating_sub(1),
            b"ul" | b"ol" => drop(self.lists.pop()),
            b"li" | [b'h', b'1'..=b'6'] => self.mark.clear(),
            b"a" => self.link.take().iter().for_each(|url| self.push_text(&format!(" <{url}>"))),
            b"s" | b"del" | b"strike" => self.push_word("~~"),
            b"pre" => self.is_preformatted = false,
            b"script" | b"style" | b"title" => self.is_hidden = false,
            _ => {}
        }
    }

    fn push_text(&mut self, words: &str) {
        let is_preformatted = self.is_preformatted;
        let is_gap = |c: char| if is_preformatted { c == '\n' } else { c.is_ascii_whitespace() };
        for (number, word) in words.split(is_gap).enumerate() {
            self.breaks += usize::from(number > 0 && is_preformatted);
            self.has_space |= number > 0;
            if !word.is_empty() {
                self.push_word(word);
            }
        }
    }

    fn push_word(&mut self, word: &str) {
        if self.text.is_empty() || self.breaks > 0 {
            self.text += &"\n".repeat(if self.text.is_empty() { 0 } else { self.breaks });
            self.text += &"> ".repeat(self.quotes.min(MAX_QUOTE_DEPTH));
            self.text += &std::mem::take(&mut self.mark);
        } else if self.has_space {
            self.text.push(' ');
        }
        self.text += word;
        (self.breaks, self.has_space) = (0, false);
    }
}

/// Returns how many line ends set an element apart from its neighbours.
fn breaks_around(name: &[u8]) -> usize {
    match name {
        b"p" | b"blockquote" | b"pre" | b"hr" | b"table" | [b'h', b'1'..=b'6'] => 2,
        b"div" | b"ul" | b"ol" | b"li" | b"dt" | b"dd" | b"tr" | b"td" | b"th" | b"address"
        | b"article" | b"center" | b"footer" | b"header" | b"section" => 1,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::to_text;

    #[test]
    fn structure_is_marked_as_a_client_would() {
        for (html, text) in [
            (
                "<title>T</title><h2>Plan</h2><p>one\n  two</p><p>three",
                "## Plan\n\none two\n\nthree",
            ),
            ("<ol><li>a<ul><li>b</ul><li>c</ol>", "1. a\n- b\n2. c"),
            ("<div>a<br></div><div><br></div><div>b</div>", "a\n\nb"),
            ("<pre>if x:\r\n    y &lt; 1</pre>z", "if x:\n    y < 1\n\nz"),
            ("<blockquote>a<blockquote>b</blockquote></blockquote>c", "> a\n\n> > b\n\nc"),
            ("<s>no</s> yes <img alt=cat><script>if (a<b) {}</script>", "~~no~~ yes [image: cat]"),
        ] {
            assert_eq!(to_text(html), text, "{html}");
        }
    }

    #[test]
    fn deep_quotes_do_not_multiply_the_text() {
        let html = "<blockquote>".repeat(50_000) + &"a<br>".repeat(50_000);
        assert!(to_text(&html).len() < 2 * html.len());
    }
}
