//! The map of cards, and the priority classes.

use cede_engine::{ClassView, Gpus, NodeView, NodeViewV2, PartsView, WorkloadId};
use cede_telemetry::CardView;
use maud::{Markup, html};

use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, colour, live, table, workload};
use crate::wire::{MappedNode, Page, PageQuery};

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

/// The cards of a node that has parts. Nothing says which part is on which card, so the holders
/// fill one card after another.
fn divided_cards(node: &NodeViewV2) -> Markup {
    let figures = node.exact;
    let seen: Gpus = node.exact_holders.iter().map(|(_, gpus)| *gpus).sum();
    let holders = node
        .exact_holders
        .iter()
        .map(|(holder, gpus)| (Some(holder), *gpus));
    let mut end = Gpus::ZERO;
    let stretches = Vec::from_iter(holders.chain([(None, figures.allocated - seen)]).map(
        |(holder, gpus)| {
            end += gpus;
            (holder, end - gpus, end)
        },
    ));
    let card = |index: u64| {
        let (from, to) = (
            Gpus::whole(index),
            Gpus::whole(index + 1).min(figures.installed),
        );
        let shares = stretches
            .iter()
            .map(|(holder, start, end)| (*holder, to.min(*end) - from.max(*start)));
        let shares = Vec::from_iter(shares.filter(|(_, share)| *share > Gpus::ZERO));
        let is_bad = to > figures.healthy;
        let label = format!(
            "{} of this card in use{}",
            figures.allocated.min(to) - from,
            if is_bad { "; unhealthy" } else { "" }
        );
        html! { span.card.divided.bad[is_bad] role="img" title=(label) aria-label=(label) {
            @for (holder, share) in shares {
                i style={"width:" (format!("{:.2}%;", 100.0 * share.as_f64())) (holder.map(project_colour).unwrap_or_default())} title=[holder.map(WorkloadId::as_str)] {}
            }
        } }
    };
    html! { @for index in (0..figures.installed.rounded_up()).take(MOST_CARDS) { (card(index)) } }
}

fn in_words(parts: &PartsView) -> String {
    let noun = if parts.is_shared { "replicas" } else { "parts" };
    format!(
        "{}: {} of {} {noun} allocated, each {}",
        parts.model,
        parts.allocated,
        parts.installed,
        parts.share.in_words()
    )
}

pub async fn map(visit: Visit) -> Shown {
    let query: PageQuery = visit.query()?;
    let page: Page<MappedNode> = visit.cluster.query("/node-map", &query).await?;
    visit.show("/nodes", "Nodes", html! {}, live(html! {
        p.lead { "Each square is a GPU, in its project's colour, with its activity where that is known. A wide one is divided into slices or replicas, and is filled as far as they are held. A red ring marks a fault." }
        @if page.items.is_empty() { section { p.empty { "No node has GPUs." } } }
        div.nodes { @for MappedNode { node: whole, cards } in &page.items { section {
            @let (node, figures) = (&whole.rounded, whole.exact);
            h2 { (node.name) " " small { (node.model.as_deref().unwrap_or_default()) } }
            div.cards {
                @if whole.parts.is_empty() { @for square in squares(node, cards) { (draw(&square, node)) } } @else { (divided_cards(whole)) }
            }
            small { (format!("{} allocated · {} reserved · {} free", figures.allocated, figures.reserved, figures.free)) }
            @for parts in &whole.parts { div { small { (in_words(parts)) } } }
            @for (holder, gpus) in &whole.exact_holders { p.legend { span { i style=(project_colour(holder)) {} (workload(&visit.cluster, holder)) " × " (gpus.to_string()) } } }
            @for card in &node.bad_cards { p.error { "Card " (card.id) ": " (card.why) } }
            @if let Some(why) = &node.set_aside { p.notice { "It takes no new GPU work: " (why) "." } }
        } } }
        (visit.pager(&visit.cluster, page.next.as_deref()))
    }))
}

pub async fn classes(visit: Visit) -> Shown {
    let query: PageQuery = visit.query()?;
    let page: Page<ClassView> = visit.cluster.query("/classes", &query).await?;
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
        section { (table(&heads, page.items.iter().map(row), "There are no classes.")) (visit.pager(&visit.cluster, page.next.as_deref())) }
    }))
}
