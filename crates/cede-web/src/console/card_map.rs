//! A node's cards as squares. They are counted from the figures that `cede capacity` prints, and each
//! has a mark, so that none is told from another by its colour alone.

use std::collections::BTreeMap;

use cede_engine::{ExactFigures, Gpus, NodeViewV2, WorkloadId};
use cede_telemetry::CardView;
use maud::{Markup, html};

use super::charts::series_colour;

/// A node that claims more is drawn with this many.
const MOST_CARDS: usize = 128;

/// What a card, or a part of one, is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use<'a> {
    /// By the workload with this number on its node, from 1.
    Held(usize, &'a WorkloadId),
    OtherProject,
    /// Allocated to something that cede does not schedule.
    Outside,
    /// In an open reservation, and not allocated.
    Reserved,
    Free,
    /// Healthy, and on a node that takes no work.
    Closed,
    Unhealthy,
}

impl Use<'_> {
    /// Those that the key explains.
    pub const ALL_BUT_HELD: [Self; 6] = [
        Self::OtherProject,
        Self::Outside,
        Self::Reserved,
        Self::Free,
        Self::Closed,
        Self::Unhealthy,
    ];

    /// Its name in the style sheet, its mark, and its words.
    fn look(self) -> (&'static str, String, String) {
        let (name, mark, words) = match self {
            Self::Held(number, id) => return ("held", number.to_string(), id.to_string()),
            Self::OtherProject => ("other", "#", "another project's work"),
            Self::Outside => ("outside", "*", "in use outside cede"),
            Self::Reserved => ("reserved", "R", "reserved and unused"),
            Self::Free => ("free", "", "free"),
            Self::Closed => ("closed", "×", "unavailable"),
            Self::Unhealthy => ("unhealthy", "", "unhealthy"),
        };
        (name, mark.into(), words.into())
    }

    pub fn words(self) -> String {
        self.look().2
    }

    const fn is_allocated(self) -> bool {
        matches!(self, Self::Held(..) | Self::OtherProject | Self::Outside)
    }
}

/// How much of a node goes to each use. The amounts add up to what is installed, unless more than
/// that is allocated.
pub fn uses(node: &NodeViewV2) -> Vec<(Use<'_>, Gpus)> {
    let ExactFigures {
        installed,
        healthy,
        allocated,
        reserved_unused,
        free,
        ..
    } = node.exact;
    let mut uses = Vec::new();
    for (number, (id, gpus)) in (1..).zip(&node.exact_holders) {
        let held = if id.is_hidden() {
            Use::OtherProject
        } else {
            Use::Held(number, id)
        };
        uses.push((held, *gpus));
    }
    let held: Gpus = uses.iter().map(|(_, gpus)| *gpus).sum();
    uses.extend([
        (Use::Outside, allocated - held),
        (Use::Reserved, reserved_unused),
        (Use::Free, free),
        (Use::Closed, healthy - allocated - reserved_unused - free),
        (Use::Unhealthy, installed - healthy.max(allocated)),
    ]);
    uses.retain(|(_, gpus)| *gpus > Gpus::ZERO);
    uses
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Square<'a> {
    used: Option<Use<'a>>,
    activity: Option<u8>,
    fault: Option<&'a str>,
}

/// Readings say which card has which holder or fault, as far as they agree with the node's figures.
/// All else is spread over the remaining cards by count.
fn squares<'a>(node: &'a NodeViewV2, cards: &'a [CardView]) -> Vec<Square<'a>> {
    let figures = node.rounded.figures;
    let count = |gpus: u64| usize::try_from(gpus).map_or(MOST_CARDS, |all| all.min(MOST_CARDS));
    let each = |(used, gpus): (Use<'a>, Gpus)| std::iter::repeat_n(used, count(gpus.rounded_up()));
    let mut unplaced = Vec::from_iter(uses(node).into_iter().flat_map(each));
    let mut faults = count(figures.installed.saturating_sub(figures.healthy));
    let mut squares = vec![Square::default(); count(figures.installed)];
    let is_each_read = cards.len() == squares.len();
    for (square, card) in squares.iter_mut().zip(cards).filter(|_| is_each_read) {
        let holds_it = |used: &Use| match used {
            Use::Held(_, id) => card.holders.contains(id),
            Use::OtherProject => card.holders.iter().any(WorkloadId::is_hidden),
            _ => false,
        };
        square.used = unplaced
            .iter()
            .position(holds_it)
            .map(|at| unplaced.remove(at));
        square.activity = card.activity;
        square.fault = card.fault.as_deref().filter(|_| faults > 0);
        faults -= usize::from(square.fault.is_some());
    }
    // The uses end with those of unhealthy cards, and so do the squares in this order.
    let mut open = Vec::from_iter(squares.iter_mut().filter(|square| square.used.is_none()));
    for square in open
        .iter_mut()
        .rev()
        .filter(|one| one.fault.is_none())
        .take(faults)
    {
        square.fault = Some("unhealthy");
    }
    open.sort_by_key(|square| square.fault.is_some());
    for (square, used) in open.into_iter().zip(unplaced) {
        // A held card with a fault leaves a healthy one that the figures do not count as free.
        let is_sound = used == Use::Unhealthy && square.fault.is_none();
        square.used = Some(if is_sound { Use::Closed } else { used });
    }
    squares
}

/// The colour of each project on a page.
pub struct Palette<'a>(BTreeMap<&'a str, usize>);

impl<'a> Palette<'a> {
    pub fn of(nodes: impl Iterator<Item = &'a NodeViewV2>) -> Self {
        let holders = nodes.flat_map(|node| &node.exact_holders);
        let projects = holders
            .filter(|(id, _)| !id.is_hidden())
            .filter_map(|(id, _)| id.parts());
        let mut places = BTreeMap::from_iter(projects.map(|(project, ..)| (project, 0)));
        (0..)
            .zip(places.values_mut())
            .for_each(|(index, place)| *place = index);
        Self(places)
    }

    fn style(&self, used: Use) -> Option<String> {
        let Use::Held(_, id) = used else { return None };
        let place = self.0.get(id.parts()?.0)?;
        Some(format!("background:{};", series_colour(*place)))
    }

    /// A small square, for a key.
    pub fn sample(&self, used: Use) -> Markup {
        let (name, mark, _) = used.look();
        html! { span.sample.bad[used == Use::Unhealthy] data-use=(name) style=[self.style(used)] aria-hidden="true" {
            (mark) @if used == Use::Unhealthy { "!" }
        } }
    }

    pub fn draw(&self, node: &NodeViewV2, cards: &[CardView]) -> Markup {
        html! { div.cards {
            @if node.parts.is_empty() { @for square in squares(node, cards) { (self.whole_card(square)) } } @else { (self.divided_cards(node)) }
        } }
    }

    fn whole_card(&self, square: Square) -> Markup {
        let used = square.used.unwrap_or(Use::Closed);
        let (name, mark, words) = used.look();
        let activity = square.activity.map(|percent| format!("{percent}%"));
        let fault = square.fault.filter(|fault| *fault != words);
        let label = [Some(&*words), activity.as_deref(), fault]
            .into_iter()
            .flatten();
        let label = Vec::from_iter(label).join("; ");
        html! { span.card.bad[square.fault.is_some()] data-use=(name) style=[self.style(used)] role="img" title=(label) aria-label=(label) {
            b { (mark) @if square.fault.is_some() { "!" } }
            @if let Some(activity) = activity { (activity) }
        } }
    }

    /// Nothing says which part is on which card, so the uses fill one card after another.
    fn divided_cards(&self, node: &NodeViewV2) -> Markup {
        let (figures, mut end) = (node.exact, Gpus::ZERO);
        let stretches = Vec::from_iter(uses(node).into_iter().map(|(used, gpus)| {
            end += gpus;
            (used, end - gpus, end)
        }));
        let card = |index: u64| {
            let (from, to) = (
                Gpus::whole(index),
                Gpus::whole(index + 1).min(figures.installed),
            );
            let shares = stretches
                .iter()
                .map(|(used, start, end)| (*used, to.min(*end) - from.max(*start)));
            let shares = Vec::from_iter(shares.filter(|(_, share)| *share > Gpus::ZERO));
            let (allocated, rest): (Vec<_>, Vec<_>) =
                shares.iter().partition(|(used, _)| used.is_allocated());
            let in_use: Gpus = allocated.iter().map(|(_, share)| *share).sum();
            let rest = rest
                .iter()
                .map(|(used, share)| format!("; {share} {}", used.words()));
            let label = format!("{in_use} of this card in use{}", String::from_iter(rest));
            html! { span.card.divided.bad[to > figures.healthy] role="img" title=(label) aria-label=(label) {
                @for (used, share) in shares.iter().filter(|(used, _)| *used != Use::Free) {
                    @let (name, mark, words) = used.look();
                    i data-use=(name) style={(self.style(*used).unwrap_or_default()) (format!("width:{:.2}%", 100.0 * share.as_f64()))} title=(words) {
                        (mark) @if *used == Use::Unhealthy { "!" }
                    }
                }
            } }
        };
        html! { @for index in (0..figures.installed.rounded_up()).take(MOST_CARDS) { (card(index)) } }
    }
}
