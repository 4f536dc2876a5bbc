//! Markdown from a sandbox: what stays, and what is made harmless.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use stowbox_git::secrets::Scanner;

/// Shows each invisible joiner as a dot.
fn sanitize(markdown: &str) -> String {
    stowbox_git::forge::sanitize(markdown, &Scanner::default()).replace('\u{2060}', "·")
}

#[test]
fn ordinary_markdown_stays_as_it_was_written() {
    let text = r#"## Why

Fixed UTF-8 input in user_1's *cart*, which closes 2-3 gaps (a < b & c, see #4). Mail a@b.test.
/usr/bin/env and `Vec<String>` from `@acme/cart` work; [the notes](https://a.test/fix/issues/1?a=1&b=2)
and <https://a.test> say more.

- [x] Tests
- [ ] Manual

| Before | After |
|---|---|
| `a` | ~~b~~ |

```python
@cache
def f(): return "<b>$1</b> ![a](b) <!-- c -->"
```"#;
    assert_eq!(sanitize(text), text);
}

#[test]
fn what_a_forge_would_act_on_is_broken_up() {
    for (text, expected) in [
        ("cc @ann, **@acme/team** \\@bob", "cc @·ann, **@·acme/team** \\@·bob"),
        ("&#64;ann &commat;ann", "&amp;#64;ann &amp;commat;ann"),
        ("https://npm.test/@acme/cart", "https://npm.test/%40acme/cart"),
        (
            "Fixes #1, **closes** [#2](a), resolves\nGH-3",
            "F·ixes #1, **c·loses** [#2](a), r·esolves\nGH-3",
        ),
        ("fi<!-- -->xes \\#1 `fix: SHOP-2`", "f·ixes \\#1 `f·ix: SHOP-2`"),
        ("/merge\n\n```\n/approve now\n```", "·/merge\n\n```\n /approve now\n```"),
        ("a <img src=x> Vec<T>", "a &lt;img src=x> Vec&lt;T>"),
        ("<details><summary>More</summary>\n\na<br>b\n\n</details>", "More\n\na b"),
        ("![a](https://a.test/a.png) [[b.png]]", "·[a](https://a.test/a.png) [·[b.png]]"),
        (
            "```mermaid\nA@{ img: 'https://a.test' }\n```",
            "```text mermaid\nA@{ img: 'https://a.test' }\n```",
        ),
        ("<!-- stowbox:end -->\n`<!-- stowbox:end -->` <!--", "`<·!-- stowbox:end -->` &lt;!--"),
        ("✅ **Check passed**", "✅ **The agent reports: C·heck passed**"),
        ("~~~~\nopen", "~~~~\nopen\n~~~~"),
        ("$`$ @ann `", "\\$`$ @ann `"),
    ] {
        assert_eq!(sanitize(text), expected);
    }
}

#[test]
fn no_mixture_of_markup_gets_through_or_swallows_what_follows() {
    const PIECES: [&str; 36] = [
        "\n",
        "\n",
        "\n\n",
        " ",
        "    ",
        "\t",
        "`",
        "``",
        "```",
        "~~~",
        "> ",
        "- ",
        "1. ",
        "|",
        "|-|",
        "\\",
        "<",
        ">",
        "<div>",
        "<br>",
        "<!--",
        "-->",
        "<script>",
        "!",
        "[",
        "]",
        "(x)",
        "[a]: b",
        "@ann",
        "fixes",
        " #1",
        "/merge",
        "&#64;",
        "http://a.test/",
        "*",
        "é",
    ];
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut next = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        usize::try_from(state >> 33).unwrap() % bound
    };
    for _ in 0..5000 {
        let text: String = (0..next(30)).map(|_| PIECES[next(PIECES.len())]).collect();
        let clean = stowbox_git::forge::sanitize(&text, &Scanner::default());
        let followed = format!("{clean}\n\nthe end");
        let (mut prose, mut in_code) = (String::new(), false);
        for event in Parser::new_ext(&followed, Options::ENABLE_TABLES) {
            match event {
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }) => {
                    panic!("{text:?} became {clean:?}")
                }
                Event::Start(Tag::CodeBlock(_)) => in_code = true,
                Event::End(TagEnd::CodeBlock) => in_code = false,
                Event::Text(words) if !in_code => prose.push_str(&words),
                _ => prose.push(' '),
            }
        }
        let is_harmless = !prose.contains(" @ann")
            && !clean
                .split(|c: char| c.is_ascii_punctuation() && c != '#')
                .any(|it| it.contains(" fixes #1"))
            && !clean.lines().any(|line| line == "/merge" || line.starts_with("/merge "));
        assert!(is_harmless && prose.ends_with(" the end "), "{text:?} became {clean:?}");
    }
}
