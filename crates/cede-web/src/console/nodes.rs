//! The map of cards, and the priority classes.

use axum::Json;
use cede_engine::{ClassView, NodeView, WorkloadId};
use cede_telemetry::CardView;
use maud::{Markup, html};

use super::layout::{Shown, Visit};
use super::widgets::{badge, colour, live, table, workload};
use crate::api::cluster;
use crate::input::Params;

/// A node that claims more is drawn with this many.
const MOST_CARDS: usize = 128;

/// What is known of one square of the map.
#[derive(Default)]
struct Square<'a> {
    holder: Option<&'a WorkloadId>,
    /// The card is held by work that the reader may not see, or that is outside cede.
    taken: bool,
    activity: Option<u8>,
    fault: Option<&'a str>,
}

/// Where the exporter does not say who holds which card, the node's holders are spread over its
/// cards by count.
fn squares<'a>(node: &'a NodeView, cards: &'a [CardView]) -> Vec<Square<'a>> {
    if cards.len() as u64 == node.figures.installed
        && (node.holders.is_empty() || cards.iter().any(|card| !card.holders.is_empty()))
    {
        let mut unseen = node
            .figures
            .allocated
            .saturating_sub(cards.iter().filter(|card| !card.holders.is_empty()).count() as u64);
        let square = |card: &'a CardView| {
            let taken = card.holders.is_empty() && unseen > 0;
            unseen -= u64::from(taken);
            Square {
                holder: card.holders.first(),
                taken,
                activity: card.activity,
                fault: card.fault.as_deref(),
            }
        };
        return cards.iter().map(square).collect();
    }
    let mut holders = node
        .holders
        .iter()
        .flat_map(|(holder, gpus)| (0..*gpus).map(move |_| holder));
    let square = |index| Square {
        holder: holders.next(),
        taken: index < node.figures.allocated,
        fault: (index >= node.figures.healthy).then_some("unhealthy"),
        ..Square::default()
    };
    (0..node.figures.installed)
        .take(MOST_CARDS)
        .map(square)
        .collect()
}

fn project_colour(holder: &WorkloadId) -> String {
    format!(
        "background:{}",
        colour(holder.parts().unwrap_or_default().0)
    )
}

fn draw(square: &Square, node: &NodeView) -> Markup {
    let unused = if node.set_aside.is_some() {
        "unavailable"
    } else {
        "free"
    };
    let state = square.holder.map_or(
        if square.taken { "in use" } else { unused },
        WorkloadId::as_str,
    );
    let label = square
        .fault
        .map_or_else(|| state.into(), |fault| format!("{state}; {fault}"));
    html! { span.card.taken[square.taken || square.holder.is_some()].bad[square.fault.is_some()] style=[square.holder.map(project_colour)] role="img" title=(label) aria-label=(label) {
        @if square.fault.is_some() { "!" } @else if let Some(activity) = square.activity { (activity) "%" }
    } }
}

pub async fn map(visit: Visit) -> Shown {
    let page = cluster::nodes_with_cards(&visit.reader, visit.query()?).await?;
    visit.show("/nodes", "Nodes", html! {}, live(html! {
        p.lead { "Each square is a GPU, in its project's colour, with its activity where that is known. A red ring marks a fault." }
        @if page.items.is_empty() { section { p.empty { "No node has GPUs." } } }
        div.nodes { @for (node, cards) in &page.items { section {
            h2 { (node.name) " " small { (node.model.as_deref().unwrap_or_default()) } }
            div.cards { @for square in squares(node, cards) { (draw(&square, node)) } }
            small { (node.figures.allocated) " allocated · " (node.figures.reserved) " reserved · " (node.figures.free) " free" }
            @for (holder, gpus) in &node.holders { p.legend { span { i style=(project_colour(holder)) {} (workload(holder)) " × " (gpus) } } }
            @for card in &node.bad_cards { p.error { "Card " (card.id) ": " (card.why) } }
            @if let Some(why) = &node.set_aside { p.notice { "It takes no new GPU work: " (why) "." } }
        } } }
        (visit.pager(page.next.as_deref()))
    }))
}

pub async fn classes(visit: Visit) -> Shown {
    let Json(page) = cluster::classes(visit.reader(), Params(visit.query()?)).await?;
    let row = |class: &ClassView| {
        html! {
            td { (class.name) " " @if class.global_default { (badge("Default")) } }
            td { (class.value) }
            td { @if class.preempts { "Yes" } @else { "Never" } }
            td { (class.urgency) } td { (class.head_start.to_string()) } td { (class.max_wait.to_string()) } td { (class.workloads) }
        }
    };
    let heads = [
        "Class",
        "Value",
        "Preempts",
        "Urgency",
        "Head start",
        "Max wait",
        "Workloads",
    ];
    visit.show("/classes", "Priority classes", html! {}, live(html! {
        p.lead { "A waiting workload may cause a loss of urgency × its GPUs × (head start + time waited). At the max wait it preempts whatever that costs." }
        section { (table(&heads, page.items.iter().map(row), "There are no classes.")) (visit.pager(page.next.as_deref())) }
    }))
}
