//! Mail as real clients write it.

use super::*;

fn read(rest: impl AsRef<[u8]>) -> (Incoming, Body) {
    let raw = [b"From: Me <ME@Example.test>\r\n", rest.as_ref()].concat();
    let mail = Headers::read(&raw).unwrap().mail;
    let body = Body::read(&raw, &mail).unwrap();
    (mail, body)
}

fn text(rest: impl AsRef<[u8]>) -> String {
    read(rest).1.text
}

fn reply(body: &str) -> String {
    text(format!("Subject: Re: Plans\nIn-Reply-To: <1@a>\n\n{body}"))
}

fn multipart(kind: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut raw = format!("Content-Type: multipart/{kind}; boundary={kind}\r\n\r\n").into_bytes();
    for part in parts {
        raw.extend([format!("--{kind}\r\n").as_bytes(), part, b"\r\n"].concat());
    }
    [raw, format!("--{kind}--\r\n").into()].concat()
}

fn files(parts: &[&[u8]]) -> Vec<(String, Vec<u8>)> {
    let raw = multipart("mixed", &[&[b"\r\nSee these.".as_slice()], parts].concat());
    read(raw).1.files.into_iter().map(|file| (file.name, file.content)).collect()
}

#[test]
fn headers_are_decoded_onto_one_line() {
    let (mail, _) = read(
        "To: \"Ada, the agent\" <Ada+Work@Example.TEST>, team: b@c.test;\r\n\
         Subject: =?iso-8859-1?Q?Gr=FC=DFe?=\r\n =?utf-8?Q?=0D=0ABcc:_x@y.test?=\r\n\
         Message-ID: <Two@A>\r\nReferences: <0@a>\r\n\t<1@a>\r\nIn-Reply-To: <1@a> (Me)\r\n\r\n",
    );
    assert_eq!(
        (mail.from.as_str(), mail.subject.as_str()),
        ("me@example.test", "Grüße Bcc: x@y.test")
    );
    assert_eq!(mail.to, ["ada+work@example.test", "b@c.test"]);
    assert_eq!(
        (mail.message_id.unwrap(), mail.in_reply_to.unwrap()),
        ("<Two@A>".into(), "<1@a>".into())
    );
    assert_eq!(mail.references, ["<0@a>", "<1@a>"]);
    assert_eq!(message_ids("<a@b>\r\nBcc: x@y.test <c\r\n@d>"), ["<a@b>"]);
}

#[test]
fn every_encoding_and_character_set_reads_the_same() {
    let cases: [(&str, &str, &[u8]); 8] = [
        ("utf-8", "quoted-printable", b"Gr=C3=BC=\r\n=C3=9Fe =E2=82=AC"),
        ("UTF-8", "base64", b"77u/R3LDvMOfZSDigqw=\r\n"),
        ("iso-8859-15", "8bit", b"Gr\xfc\xdfe \xa4"),
        ("windows-1252", "quoted-printable", b"Gr=FC=DFe =80"),
        ("utf-16le", "base64", b"RwByAPwA3wBlACAArCA="),
        ("iso-8859-1", "8bit", b"Gr\xfc\xdfe \x80"),
        ("unknown-8bit", "8bit", "Grüße €".as_bytes()),
        ("us-ascii", "8bit", "Grüße €".as_bytes()),
    ];
    for (charset, encoding, body) in cases {
        let headers = format!(
            "Content-Type: text/plain; charset={charset}\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
        );
        assert_eq!(text([headers.as_bytes(), body].concat()), "Grüße €", "{charset} in {encoding}");
    }
    assert_eq!(text(b"Content-Type: text/plain; charset=ISO-2022-JP\n\n\x1b$BF|K\\\x1b(B"), "日本");
    assert_eq!(text(b"Content-Type: text/plain; charset=koi8-r\n\n\xe4\xc1"), "Да");
    assert_eq!(
        text("Content-Type: text/plain; format=flowed\n\nOne \nline\n From here"),
        "One line\nFrom here"
    );
}

#[test]
fn html_alone_keeps_its_lines_and_links_and_loses_its_history() {
    let html = |body: &str| text(format!("Subject: Re: Plans\nContent-Type: text/html\n\n{body}"));
    let gmail = "<html><head><style>p{color:red}</style></head><div dir=ltr>Fish &amp;&nbsp;<b>chips</b>\
        <div>at <a href='https://a.test/x'>this place</a></div></div><br><div class=gmail_quote>\
        <div class=gmail_attr>On Mon, 3 Aug 2026 at 10:00, Ada &lt;<a href='mailto:ada@a.test'>ada@a.test</a>&gt; \
        wrote:<br></div><blockquote>Where?<br><a href='https://old.test'>old</a></blockquote></div>";
    assert_eq!(html(gmail), "Fish & chips\nat this place <https://a.test/x>");
    let outlook = "<p>Yes</p><hr><div id=divRplyFwdMsg><b>From:</b> Ada<br><b>Sent:</b> Monday<br>\
        <b>To:</b> Me</div><div>Shall I?</div>";
    assert_eq!(html(outlook), "Yes");
    let iphone = "<div>/help</div><div>Sent from my iPhone</div><div><br><blockquote type=cite>\
        On 3 Aug 2026, at 10:00, Ada wrote:<br><br></blockquote></div><blockquote type=cite>Hi</blockquote>";
    assert_eq!(html(iphone), "/help\nSent from my iPhone");
    for (tag, read) in [("<div>", "deep"), ("<UL><li>", "- deep")] {
        assert_eq!(html(&format!("{}deep", tag.repeat(100_000))), read);
    }
}

#[test]
fn quoted_history_is_left_out() {
    for body in [
        "Yes\n\nOn Mon, 3 Aug 2026 at 10:00, Ada <ada@a.test> wrote:\n> Shall I?\n>\n> > Earlier\n",
        "Yes\n\nOn Mon, Aug 3, 2026 at 10:00 AM Ada Lovelace <\nada@a.test> wrote:\n\n> Shall I?\n",
        "Yes\r\n\r\nAm 03.08.26 um 10:00 schrieb Ada:\r\n> Soll ich?\r\n",
        "On 3/8/26 10:00, Ada wrote:\n> Shall I?\n\nYes\n",
        "Yes\n\n> On 3 Aug 2026, at 10:00, Ada wrote:\n> \n> Shall I?\n",
        "Yes\n\n-----Original Message-----\nFrom: Ada\n\nShall I?\n",
        "Yes\n________________________________\nVon: Ada <ada@a.test>\nGesendet: Montag\nAn: Me\n\nSoll ich?",
    ] {
        assert_eq!(reply(body), "Yes", "{body}");
    }
    assert_eq!(
        reply("Ada wrote:\n> Tea?\nYes\n> Cake?\nNo\n> Bye\n"),
        "Ada wrote:\n> Tea?\nYes\n> Cake?\nNo"
    );
}

#[test]
fn what_a_person_quotes_or_forwards_is_kept() {
    let forwarded = "Sum up\n\n---------- Forwarded message ---------\nFrom: Bob\nDate: Monday\nTo: Me\n\n> Old\n";
    let outlook = "Sum up\n\nFrom: Bob\nSent: Monday\nTo: Me\n\nNews";
    let cases = [
        ("Re: Plans", forwarded),
        ("FW: News\nIn-Reply-To: <1@a>", outlook),
        ("Fwd: News", "Begin forwarded message:\n\n> From: Bob\n> News"),
        ("Translate", "Translate this:\n> Guten Tag"),
        ("Re: Plans", "It fails with:\n> error 3\nWhy?"),
        ("Re: Plans", "> Only a quote"),
    ];
    for (subject, body) in cases {
        assert_eq!(text(format!("Subject: {subject}\n\n{body}")), body.trim());
    }
}

#[test]
fn names_are_decoded_told_apart_and_never_paths() {
    let long = format!("filename={}.txt", "é".repeat(300));
    let cases = [
        ("filename*=UTF-8''r%C3%A9sum%C3%A9.pdf", "résumé.pdf"),
        ("filename=\"=?utf-8?B?csOpc3Vtw6kucGRm?=\"", "résumé-2.pdf"),
        ("filename*0=\"résu\"; filename*1=\"mé.pdf\"", "résumé-3.pdf"),
        ("filename=\"../../data/MEMORY.md\"", "MEMORY.md"),
        ("filename=\"C:\\\\Users\\\\me\\\\a b.txt\"", "a b.txt"),
        ("filename*=UTF-8''a%0A%00b", "ab"),
        ("filename=\"..\"", "attachment"),
        ("filename=\"/\"", "attachment-2"),
        ("filename=.env", ".env"),
        (&long, &format!("{}.txt", "é".repeat(100))),
    ];
    let part = |name: &str| {
        format!(
            "Content-Type: application/octet-stream\r\nContent-Disposition: attachment; {name}\r\n\r\nx"
        )
    };
    let parts = cases.map(|(name, _)| part(name));
    let names: Vec<_> =
        files(&parts.each_ref().map(|it| it.as_bytes())).into_iter().map(|it| it.0).collect();
    assert_eq!(names, cases.map(|(_, name)| name));
}

#[test]
fn attachments_keep_their_bytes() {
    let csv = "Content-Type: text/csv; charset=iso-8859-1\r\nContent-Disposition: attachment; filename=a.csv\r\n";
    let inner = "From: bob@b.test\r\nSubject: News\r\n\r\nHello";
    let found = files(&[
        format!("{csv}Content-Transfer-Encoding: base64\r\n\r\n/A0K/w==").as_bytes(),
        format!("{csv}Content-Transfer-Encoding: quoted-printable\r\n\r\n=FC\r\n=FF").as_bytes(),
        &[csv.as_bytes(), b"\r\n\xfc\r\n\xff"].concat(),
        format!("Content-Type: message/rfc822\r\n\r\n{inner}").as_bytes(),
    ]);
    let expected =
        ["a.csv", "a-2.csv", "a-3.csv"].map(|name| (name.to_owned(), b"\xfc\r\n\xff".to_vec()));
    assert_eq!(found[..3], expected);
    assert_eq!(found[3], ("forwarded.eml".into(), inner.into()));
}

#[test]
fn an_inline_image_is_an_attachment_and_the_text_is_read_once() {
    let image =
        b"Content-Type: image/png\r\nContent-ID: <i>\r\nContent-Disposition: inline\r\n\r\nPNG";
    let html = b"Content-Type: text/html\r\n\r\nLook <img src='cid:i'>";
    let both = multipart("alternative", &[b"Content-Type: text/plain\r\n\r\nLook", html]);
    let apple = multipart("mixed", &[b"\r\nLook", image, b"\r\nhere"]);
    for (raw, text) in [(multipart("related", &[&both, image]), "Look"), (apple, "Look\n\nhere")] {
        let (_, body) = read(raw);
        let files: Vec<_> =
            body.files.iter().map(|file| (file.name.as_str(), &*file.content)).collect();
        assert_eq!((body.text.as_str(), files), (text, vec![("image.png", b"PNG".as_slice())]));
    }
}

#[test]
fn endless_nesting_is_refused_and_a_cut_mail_never_panics() {
    let nested = "Content-Type: message/rfc822\n\n".repeat(100_000);
    assert_eq!(
        Body::read(nested.as_bytes(), &Incoming::default()).err().unwrap(),
        "it has more than 1000 parts"
    );

    let html = b"Content-Type: text/html\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n<p>=C3=A9&eacute;";
    let file = b"Content-Type: text/csv; name*=UTF-8''%C3%A9\r\nContent-Transfer-Encoding: base64\r\n\r\n/A0K/w==";
    let whole = multipart(
        "mixed",
        &[html, file, b"Content-Type: message/rfc822\r\n\r\nFrom: a@b\r\n\r\nx"],
    );
    for length in 0..whole.len() {
        assert_eq!(read(&whole[..length]).0.from, "me@example.test");
    }
}
