//! A message as a mail, and one attempt to hand it to the mail server.

use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::transport::smtp::{self, AsyncSmtpTransport};
use lettre::{Address, AsyncTransport, Tokio1Executor};
use tokio::task::spawn_blocking;

use crate::courier::Fault;
use crate::digests::Message;
use crate::settings::mail::Mail;
use crate::webhook::is_about_certificate;
use crate::{MailSpec, Security};

const FOOTER: &str = "You can choose what cede sends you on the Notifications page of its console.";

pub async fn send(mail: &Mail, to: Address, message: &Message) -> Result<(), Fault> {
    let letter = compose(&mail.spec, to, message);
    let letter = letter.ok_or_else(|| Fault::lasting("the sender's address cannot be used"))?;
    let sent = transport(mail).await?.send(letter).await;
    sent.map(drop).map_err(|error| fault(&error))
}

fn compose(spec: &MailSpec, to: Address, message: &Message) -> Option<lettre::Message> {
    let (from, digest) = (spec.sender()?, &message.digest);
    // It keeps mailboxes from answering with notices of absence.
    let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
    let text = digest.text(|item| item.sentence.clone());
    lettre::Message::builder()
        .message_id(Some(format!("<{}@{}>", message.id, from.email.domain())))
        .from(from)
        .to(to.into())
        .subject(format!("[cede] {}", digest.title()))
        .raw_header(HeaderValue::new(automatic, "auto-generated".into()))
        .header(ContentType::TEXT_PLAIN)
        .body(format!("{text}\n\n{FOOTER}\n"))
        .ok()
}

pub fn tls(spec: &MailSpec) -> Result<TlsParameters, smtp::Error> {
    let mut builder = TlsParameters::builder(spec.host.clone());
    if let Some(pem) = &spec.authority {
        builder = builder
            .certificate_store(CertificateStore::None)
            .add_root_certificate(Certificate::from_pem(pem.as_bytes())?);
    }
    builder.build_rustls()
}

async fn transport(
    Mail { spec, password }: &Mail,
) -> Result<AsyncSmtpTransport<Tokio1Executor>, Fault> {
    let mut builder =
        AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&spec.host).port(spec.port());
    let secure = match spec.security {
        Security::StartTls => Tls::Required,
        Security::Tls => Tls::Wrapper,
        Security::None => return Ok(builder.build()),
    };
    // It may read the system's certificates from disk.
    let owned = spec.clone();
    let parameters = spawn_blocking(move || tls(&owned).ok())
        .await
        .ok()
        .flatten();
    let fix = "cede has no certificate authority to trust; give one";
    builder = builder.tls(secure(parameters.ok_or_else(|| Fault::lasting(fix))?));
    if let Some((name, password)) = spec.username.as_ref().zip(password.as_ref()) {
        builder = builder.credentials(Credentials::new(name.clone(), password.expose().into()));
    }
    Ok(builder.build())
}

/// A server's words may echo the login, so only their code is given.
fn fault(error: &smtp::Error) -> Fault {
    match error.status().map(u16::from) {
        Some(code @ (530 | 534 | 535 | 538)) => Fault::lasting(format!(
            "the mail server wants a login that it accepts ({code}); check the user name, password and security"
        )),
        Some(code) if error.is_transient() => {
            Fault::passing(format!("the mail server put it off ({code})"))
        }
        Some(code) => Fault::lasting(format!(
            "the mail server refused it ({code}); check the sender's and the user's address"
        )),
        None if is_about_certificate(error) => Fault::untrusted(),
        None if error.is_client() => Fault::lasting(
            "the mail server does not offer STARTTLS, a login by PLAIN or LOGIN, or what the address needs; check the port and security",
        ),
        None if error.is_response() || error.is_tls() => {
            Fault::passing("the mail server's answer cannot be read; check the port and security")
        }
        None => Fault::unreachable(),
    }
}
