//! A message in each format of webhook, and one attempt to post it.

use std::error::Error;

use cede_api::text::plain;
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::Format;
use crate::courier::Fault;
use crate::digests::Message;
use crate::news::Item;
use crate::settings::webhooks::Webhook;

/// Of the JSON format. Adding a field or an event does not change it.
const VERSION: u32 = 1;
/// Slack refuses a longer text in a section.
const LONGEST_SECTION: usize = 3000;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

pub async fn post(name: &str, webhook: &Webhook, message: &Message) -> Result<(), Fault> {
    let body = match webhook.spec.format {
        Format::Slack => for_slack(message),
        Format::Json => as_json(name, message),
    };
    let request = client().await?.post(webhook.url.expose()).json(&body);
    // reqwest's errors hold the URL, and an answer's body may echo it, so neither is quoted.
    let status = match request.send().await {
        Ok(answer) => answer.status(),
        Err(error) if is_about_certificate(&error) => return Err(Fault::untrusted()),
        Err(error) if error.is_connect() => return Err(Fault::unreachable()),
        Err(_) => return Err(Fault::passing("the connection broke before an answer came")),
    };
    let (why, is_busy) = (
        format!("it answered {}", status.as_u16()),
        [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status),
    );
    if status.is_success() {
        Ok(())
    } else if status.is_server_error() || is_busy {
        Err(Fault::passing(why))
    } else if status.is_redirection() {
        Err(Fault::lasting(format!(
            "{why}, and cede follows no redirect; enter the final URL"
        )))
    } else {
        Err(Fault::lasting(format!("{why}; check its URL and format")))
    }
}

/// Made at the first use, since that reads the system's certificates.
async fn client() -> Result<&'static Client, Fault> {
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    let builder = || {
        Client::builder()
            .redirect(Policy::none())
            .user_agent("cede")
    };
    // A machine with no root certificates can still use plain HTTP.
    let build = move || (builder().build()).or_else(|_| builder().tls_certs_only([]).build());
    let made = CLIENT.get_or_try_init(async || {
        let built = spawn_blocking(build).await.ok().and_then(Result::ok);
        built.ok_or_else(|| Fault::passing("cede cannot set up an HTTP client"))
    });
    made.await
}

/// rustls's error lies inside an `io::Error`, which offers only its words.
pub fn is_about_certificate(error: &dyn Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.any(|cause| cause.to_string().contains("invalid peer certificate"))
}

fn as_json(name: &str, Message { id, digest, .. }: &Message) -> Value {
    let items = digest.items.iter().map(|item| {
        let mut fields = item.fields.clone();
        fields["message"] = json!(item.sentence);
        fields
    });
    json!({
        "version": VERSION, "id": id, "webhook": name, "event": digest.event,
        "title": digest.title(), "count": digest.count, "items": Vec::from_iter(items),
    })
}

/// Slack shows the block, in whose plain text it makes no links or mentions. `text` is for its
/// notifications, and for other programs that take this format.
fn for_slack(message: &Message) -> Value {
    let with_owner = |item: &Item| match item.fields["owner"].as_str() {
        Some(owner) if !owner.is_empty() => format!("{} Owner: {}", item.sentence, plain(owner)),
        _ => item.sentence.clone(),
    };
    let text = escaped(&message.digest.text(with_owner));
    json!({
        "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}}],
    })
}

/// Escapes Slack's three control characters, and breaks up what a chat would take for a mention or
/// a link even without them.
fn escaped(text: &str) -> String {
    let (mut shown, mut before) = (String::new(), ' ');
    for c in text.chars() {
        if shown.len() + "&amp;…".len() > LONGEST_SECTION {
            shown.push('…');
            break;
        }
        match (before, c) {
            (_, '&') => shown.push_str("&amp;"),
            (_, '<') => shown.push_str("&lt;"),
            (_, '>') => shown.push_str("&gt;"),
            (_, '@') if !before.is_ascii_alphanumeric() => shown.extend([c, ZERO_WIDTH_SPACE]),
            (':', '/') | (']', '(') => shown.extend([ZERO_WIDTH_SPACE, c]),
            _ => shown.push(c),
        }
        before = c;
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_for_slack_cannot_mention_or_link_and_fits_a_section() {
        assert_eq!(
            escaped("<!channel> @here & [a](https://x.test) job@user")
                .replace(ZERO_WIDTH_SPACE, "|"),
            "&lt;!channel&gt; @|here &amp; [a]|(https:|//x.test) job@user"
        );
        let long = escaped(&"&".repeat(LONGEST_SECTION));
        assert!(long.len() <= LONGEST_SECTION && long.ends_with("&amp;…"));
    }
}
