//! The map of cards, and the priority classes.

use cede_engine::{ClassView, NodeViewV2, PartsView};
use cede_telemetry::CardView;
use maud::{Markup, html};

use super::card_map::{Palette, Use, uses};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, live, table, workload};
use crate::clusters::Cluster;
use crate::wire::{MappedNode, Page, PageQuery};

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
    let palette = Palette::of(page.items.iter().map(|one| &one.node));
    let none = visit.when_empty("No node has GPUs.");
    visit.show("/nodes", "Nodes", html! {}, live(html! {
        @if page.items.is_empty() { section { p.empty { (none) } } } @else {
            p.lead { "Each square is a GPU, with its activity where that is known. A number stands for a workload in the list beneath. A wide square is divided into slices or replicas." }
            p.legend.key { @for used in Use::ALL_BUT_HELD { span { (palette.sample(used)) (used.words()) } } }
        }
        div.nodes { @for one in &page.items { (node(&visit.cluster, &palette, &one.node, &one.cards)) } }
        (visit.pager(&visit.cluster, page.next.as_deref()))
    }))
}

fn node(cluster: &Cluster, palette: &Palette, whole: &NodeViewV2, cards: &[CardView]) -> Markup {
    let (node, gpus) = (&whole.rounded, whole.exact);
    html! { section data-node=(node.name) {
        h2 { (node.name) " " small { (node.model.as_deref().unwrap_or_default()) } }
        (palette.draw(whole, cards))
        small { (format!("{} installed · {} healthy · {} allocated · {} reserved · {} free", gpus.installed, gpus.healthy, gpus.allocated, gpus.reserved, gpus.free)) }
        @for parts in &whole.parts { div { small { (in_words(parts)) } } }
        @for (used, gpus) in uses(whole) { p.legend { span {
            (palette.sample(used))
            @match used { Use::Held(_, holder) => (workload(cluster, holder)), _ => (used.words()) }
            " × " (gpus.to_string())
        } } }
        @for card in &node.bad_cards { p.error { "Card " (card.id) ": " (card.why) } }
        @if let Some(why) = &node.set_aside { p.notice { "It takes no new GPU work: " (why) "." } }
    } }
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
        section { (table(&heads, page.items.iter().map(row), visit.when_empty("There are no classes."))) (visit.pager(&visit.cluster, page.next.as_deref())) }
    }))
}
