//! Sends mail through an SMTP server.

use lettre::address::Envelope;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::{Address, SmtpTransport, Transport};
use mail_builder::MessageBuilder;
use mail_builder::headers::raw::Raw;
use secrecy::ExposeSecret;
use stowbox_engine::mail::{Endpoint, Mailbox, Security};
use stowbox_engine::{Cannot, Error, Result};

use crate::message::OutgoingMessage;

/// SMTP codes for a failed login. They count as temporary, since the password can be corrected.
const LOGIN_REFUSALS: [u16; 4] = [530, 534, 535, 538];

pub(crate) struct Smtp {
    transport: SmtpTransport,
    server: String,
}

impl Smtp {
    pub(crate) fn new(mailbox: &Mailbox, endpoint: &Endpoint) -> Result<Self> {
        let Endpoint { host, port, .. } = endpoint;
        let parameters = || TlsParameters::new(host.clone()).cannot("set up TLS");
        let tls = match endpoint.security {
            Security::Tls => Tls::Wrapper(parameters()?),
            Security::StartTls => Tls::Required(parameters()?),
            Security::None => Tls::None,
        };
        let own_name = ClientId::Domain(mailbox.account.domain().into());
        let mut builder =
            SmtpTransport::builder_dangerous(host).port(*port).tls(tls).hello_name(own_name);
        if let Some(user) = &endpoint.user {
            let password = mailbox.password("SMTP_PASSWORD", endpoint)?;
            builder = builder
                .credentials(Credentials::new(user.clone(), password.expose_secret().into()));
        }
        Ok(Self { transport: builder.build(), server: format!("{host}:{port}") })
    }

    pub(crate) fn send(&self, outgoing: &OutgoingMessage) -> Result<()> {
        let address =
            |text: &String| text.parse::<Address>().cannot(format_args!("write to {text}"));
        let recipients = outgoing.mail.to.iter().chain(&outgoing.mail.cc).map(address);
        let envelope = Envelope::new(
            Some(address(&outgoing.account.address)?),
            recipients.collect::<Result<_>>()?,
        );
        let sent = self.transport.send_raw(&envelope.cannot("address it")?, &compose(outgoing));
        let is_final = sent.as_ref().is_err_and(|error| {
            error.is_permanent()
                && error.status().is_none_or(|code| !LOGIN_REFUSALS.contains(&code.into()))
        });
        let sent = sent.map(drop).cannot(format_args!("send through {}", self.server));
        if is_final { sent } else { sent.map_err(Error::into_temporary) }
    }
}

fn compose(outgoing: &OutgoingMessage) -> Vec<u8> {
    let OutgoingMessage { account, mail, body, files } = outgoing;
    let bare = |id: &String| id.trim_matches(['<', '>']).to_owned();
    let mut message = MessageBuilder::new()
        .from((account.name.as_str(), account.address.as_str()))
        .to(mail.to.clone())
        .subject(mail.subject.as_str())
        .date(mail.created_at.as_second())
        .message_id(bare(&mail.message_id))
        .text_body(*body);
    if !mail.cc.is_empty() {
        message = message.cc(mail.cc.clone());
    }
    if let Some(parent) = &mail.in_reply_to {
        message = message.in_reply_to(bare(parent));
    }
    if !mail.references.is_empty() {
        message = message.references(mail.references.iter().map(bare).collect::<Vec<_>>());
    }
    for (name, value) in outgoing.auto_reply_headers() {
        message = message.header(name, Raw::new(value));
    }
    for file in *files {
        message = message.attachment(&file.content_type, &file.name, file.content.as_slice());
    }
    let mut bytes = Vec::new();
    message.serialize(&mut bytes);
    bytes
}
