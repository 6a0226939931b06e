//! Where notifications go, and which each user wants.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::NoContent;
use cede_notify::{MailView, Notifier, OwnView, Refusal, WebhookView};
use cede_runtime::{Right, User};

use super::edits::to_the_end;
use crate::caller::Reader;
use crate::input::{Body, Example, Segments};
use crate::openapi::{Created, Describe, Routes};
use crate::wire::{ChoicesPatch, MailPatch, MailTest, NewWebhook, Notifications, WebhookPatch};
use crate::{App, Problem};

pub const OBSERVING: &str = "this server only observes, so it sends no notifications";

pub fn add_routes(routes: Routes) -> Routes {
    let (webhook, mail) = ("/notifications/webhooks/{name}", "/notifications/mail");
    routes
        .add(
            Method::GET,
            "/notifications",
            "The caller's choices and failures, and for an administrator the destinations",
            show,
        )
        .add(
            Method::PATCH,
            "/notifications/mine",
            "Change the caller's own choices with a JSON merge patch",
            choose,
        )
        .add(
            Method::POST,
            "/notifications/webhooks",
            "Add a webhook",
            create_webhook,
        )
        .add(
            Method::PATCH,
            webhook,
            "Change it with a JSON merge patch",
            change_webhook,
        )
        .add(Method::DELETE, webhook, "Delete it", delete_webhook)
        .add(
            Method::POST,
            &format!("{webhook}/test"),
            "Send it a test",
            test_webhook,
        )
        .add(
            Method::PATCH,
            mail,
            "Set or change the mail server with a JSON merge patch",
            change_mail,
        )
        .add(Method::DELETE, mail, "Remove the mail server", delete_mail)
        .add(
            Method::POST,
            &format!("{mail}/test"),
            "Send a test by mail",
            test_mail,
        )
        .add(
            Method::DELETE,
            "/notifications/users/{name}",
            "Remove a user's choices",
            forget_user,
        )
}

impl Example for ChoicesPatch {
    const EXAMPLE: &str = r#"{"spec": {"events": {"ended": true}}}"#;
}

impl Example for NewWebhook {
    const EXAMPLE: &str = r#"{"metadata": {"name": "team-chat"}, "spec": {"url": "https://chat.example.com/hook", "allProjects": true}}"#;
}

impl Example for WebhookPatch {
    const EXAMPLE: &str = ChoicesPatch::EXAMPLE;
}

impl Example for MailPatch {
    const EXAMPLE: &str = r#"{"spec": {"host": "smtp.example.com", "from": "cede@example.com"}}"#;
}

impl Example for MailTest {
    const EXAMPLE: &str = r#"{"to": "name@example.com"}"#;
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Field(fault) => fault.into(),
            Refusal::Store(fault) => fault.into(),
            other => Self::new(StatusCode::BAD_GATEWAY, "Undelivered", other),
        }
    }
}

fn notifier(app: &App) -> Result<Notifier, Problem> {
    (app.notifier.clone())
        .ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "Forbidden", OBSERVING))
}

/// An administrator of a server that sends notifications. It is checked before the body is read.
struct Administrator(Notifier, User);

impl Describe for Administrator {}

impl FromRequestParts<App> for Administrator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let reader = Reader::from_request_parts(parts, app).await?;
        reader.must(&Right::Administer).await?;
        Ok(Self(notifier(app)?, reader.user))
    }
}

async fn show(reader: Reader) -> Result<Json<Notifications>, Problem> {
    let mut shown = Notifications::default();
    if let Some(notifier) = &reader.app.notifier {
        shown.mine = Some(notifier.own(&reader.user).await?);
        if reader.may(&Right::Administer).await? {
            shown.destinations = Some(notifier.destinations().await?);
        }
    }
    Ok(Json(shown))
}

async fn choose(reader: Reader, Body(body): Body<ChoicesPatch>) -> Result<Json<OwnView>, Problem> {
    let notifier = notifier(&reader.app)?;
    to_the_end(async move { Ok(Json(notifier.choose(&reader.user, body.spec).await?)) }).await
}

async fn create_webhook(
    Administrator(notifier, user): Administrator,
    Body(NewWebhook { metadata, spec }): Body<NewWebhook>,
) -> Result<Created<WebhookView>, Problem> {
    to_the_end(async move {
        Ok(Created(
            notifier.create_webhook(&user, &metadata.name, spec).await?,
        ))
    })
    .await
}

async fn change_webhook(
    Administrator(notifier, user): Administrator,
    Segments(name): Segments<String>,
    Body(body): Body<WebhookPatch>,
) -> Result<Json<WebhookView>, Problem> {
    to_the_end(async move {
        Ok(Json(
            notifier
                .change_webhook(
                    &user,
                    &name,
                    body.metadata.resource_version.as_deref(),
                    body.spec,
                )
                .await?,
        ))
    })
    .await
}

async fn delete_webhook(
    Administrator(notifier, user): Administrator,
    Segments(name): Segments<String>,
) -> Result<NoContent, Problem> {
    to_the_end(async move { Ok(notifier.delete_webhook(&user, &name).await?) }).await?;
    Ok(NoContent)
}

async fn test_webhook(
    Administrator(notifier, user): Administrator,
    Segments(name): Segments<String>,
) -> Result<NoContent, Problem> {
    notifier.test_webhook(&user, &name).await?;
    Ok(NoContent)
}

async fn change_mail(
    Administrator(notifier, user): Administrator,
    Body(body): Body<MailPatch>,
) -> Result<Json<MailView>, Problem> {
    to_the_end(async move {
        Ok(Json(
            notifier
                .change_mail(&user, body.metadata.resource_version.as_deref(), body.spec)
                .await?,
        ))
    })
    .await
}

async fn delete_mail(Administrator(notifier, user): Administrator) -> Result<NoContent, Problem> {
    to_the_end(async move { Ok(notifier.delete_mail(&user).await?) }).await?;
    Ok(NoContent)
}

async fn test_mail(
    Administrator(notifier, user): Administrator,
    Body(body): Body<MailTest>,
) -> Result<NoContent, Problem> {
    let to = body.to.as_deref().filter(|to| !to.is_empty());
    notifier.test_mail(&user, to).await?;
    Ok(NoContent)
}

async fn forget_user(
    Administrator(notifier, user): Administrator,
    Segments(name): Segments<String>,
) -> Result<NoContent, Problem> {
    to_the_end(async move { Ok(notifier.forget_user(&user, &name).await?) }).await?;
    Ok(NoContent)
}
