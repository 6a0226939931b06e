//! Who is signed in: a user's own sessions, or everyone's for an administrator.

use maud::{Markup, html};

use super::forms::{Fields, Typed, action};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{table, time};
use crate::input::escaped;
use crate::wire::{Page, SessionRow, SessionsQuery};

const TITLE: &str = "Sessions";

pub async fn page(visit: Visit) -> Shown {
    let found = sessions(&visit).await;
    if !visit.is_administrator() {
        return visit.show("/sessions", TITLE, html! {}, html! { section { (found?) } });
    }
    let fields = Fields(&visit.typed()).input("user", "User", Typed::Text, "");
    visit.show_filtered("/sessions", TITLE, html! {}, fields, found)
}

async fn sessions(visit: &Visit) -> Result<Markup, crate::Problem> {
    let (cluster, query) = (&visit.cluster, visit.query::<SessionsQuery>()?);
    let page: Page<SessionRow> = cluster.query("/sessions", &query).await?;
    let row = |session: &SessionRow| {
        let SessionRow { id, user, .. } = session;
        let one = format!("/sessions/{}", escaped(id));
        let all = format!("/sessions?user={}", escaped(user));
        let question = format!("Sign {user} out of every browser?");
        html! {
            td { (user) @if visit.session.as_ref() == Some(id) { small { "This browser" } } }
            td { @if session.method == "Provider" { "Company account" } @else { (session.method) } }
            td { (time(session.began)) }
            td { (time(session.expires)) }
            td { div.actions {
                (action(cluster, "DELETE", &one, "", "End session", ""))
                (action(cluster, "DELETE", &all, "", "End all of this user", &question))
            } }
        }
    };
    let heads = ["User", "Signed in with", "Began", "Expires", "Actions"];
    Ok(html! {
        (table(&heads, page.items.iter().map(row), "No session matches."))
        (visit.pager(cluster, page.next.as_deref()))
    })
}
