//! Turns a mail's HTML into the text that its client would have sent.

use html2text::render::TextDecorator;

/// Building a tree takes quadratic time at worst, so a page with more tags is only stripped of them.
const MOST_TAGS: usize = 10_000;
/// Each of these indents every line within it, so their number bounds how the text can grow.
const INDENTING_TAGS: [&str; 4] = ["<blockquote", "<dd", "<ol", "<ul"];
const MOST_INDENTS: usize = 100;
/// Wide enough that paragraphs stay whole.
const WIDTH: usize = 10_000;

pub(super) fn to_text(html: &str) -> String {
    let config = html2text::config::with_decorator(Plain::default())
        .raw_mode(true)
        .unicode_strikeout(false)
        .allow_width_overflow();
    let lower = html.to_ascii_lowercase();
    let indents: usize = INDENTING_TAGS.iter().map(|tag| lower.matches(tag).count()).sum();
    let is_small = html.matches('<').count() <= MOST_TAGS && indents <= MOST_INDENTS;
    let text = is_small.then(|| config.string_from_read(html.as_bytes(), WIDTH).ok()).flatten();
    let text = text.unwrap_or_else(|| mail_parser::decoders::html::html_to_text(html));
    text.replace('\u{a0}', " ")
}

/// Marks quotes and lists, and puts a link's address after its words.
#[derive(Default)]
struct Plain {
    link: Option<String>,
}

/// Leaves a style unmarked, so that a command in bold is a command still.
macro_rules! unmarked {
    ($($start:ident $end:ident),*) => {$(
        fn $start(&self) -> (String, ()) {
            Default::default()
        }

        fn $end(&self) -> String {
            String::new()
        }
    )*};
}

impl TextDecorator for Plain {
    type Annotation = ();

    unmarked!(
        decorate_em_start decorate_em_end,
        decorate_strong_start decorate_strong_end,
        decorate_code_start decorate_code_end
    );

    fn decorate_strikeout_start(&self) -> (String, ()) {
        ("~~".into(), ())
    }

    fn decorate_strikeout_end(&self) -> String {
        "~~".into()
    }

    fn decorate_link_start(&mut self, url: &str) -> (String, ()) {
        self.link = url.starts_with("http").then(|| format!(" <{url}>"));
        Default::default()
    }

    fn decorate_link_end(&mut self) -> String {
        self.link.take().unwrap_or_default()
    }

    fn decorate_preformat_first(&self) {}

    fn decorate_preformat_cont(&self) {}

    fn decorate_image(&mut self, _source: &str, title: &str) -> (String, ()) {
        (format!("[image: {title}]"), ())
    }

    fn header_prefix(&self, level: usize) -> String {
        "#".repeat(level) + " "
    }

    fn quote_prefix(&self) -> String {
        "> ".into()
    }

    fn unordered_item_prefix(&self) -> String {
        "- ".into()
    }

    fn ordered_item_prefix(&self, number: i64) -> String {
        format!("{number}. ")
    }

    fn make_subblock_decorator(&self) -> Self {
        Self::default()
    }
}
