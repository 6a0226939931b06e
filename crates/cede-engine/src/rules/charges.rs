//! In which books work counts, and with how many GPUs. That depends on its accounts, its submitter
//! and the cards that it gets.

use smallvec::SmallVec;

use crate::ledger::{Book, Debit, Debits, Heading, NodeState, View};
use crate::model::Gpus;
use crate::world::*;

/// So many GPUs of a type of card.
type Taken = (usize, Amount);

/// Some outfits, such as those of the nodes whose GPUs a waiter may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outfits(Option<SmallVec<[OutfitKey; 4]>>);

impl Outfits {
    pub const ANY: Self = Self(None);

    pub fn none() -> Self {
        Self::from_iter([])
    }

    pub fn has(&self, outfit: Option<OutfitKey>) -> bool {
        let listed = self.0.as_ref();
        listed.is_none_or(|all| outfit.is_some_and(|outfit| all.contains(&outfit)))
    }

    pub const fn is_any(&self) -> bool {
        self.0.is_none()
    }

    /// None for [`Self::ANY`].
    pub fn listed(&self) -> impl Iterator<Item = OutfitKey> + Clone {
        self.0.iter().flatten().copied()
    }

    pub fn with(&self, others: &Self) -> Self {
        if self.is_any() || others.is_any() {
            return Self::ANY;
        }
        self.listed().chain(others.listed()).collect()
    }
}

impl FromIterator<OutfitKey> for Outfits {
    fn from_iter<I: IntoIterator<Item = OutfitKey>>(outfits: I) -> Self {
        let mut outfits = SmallVec::from_iter(outfits);
        outfits.sort_unstable();
        outfits.dedup();
        Self(Some(outfits))
    }
}

/// Whether what a workload counts for can depend on which nodes it gets, GPU memory aside.
pub fn depend_on_cards(view: &View, work: &Work) -> bool {
    let has_models =
        |key: &AccountKey| view.allowance(*key).is_some_and(|it| !it.models.is_empty());
    let is_requested = |res| work.form.sets.iter().any(|set| set.requested(res) > 0);
    let is_its_part = |card: &CardType| card.part.share != Gpus::ONE && is_requested(card.res);
    let has_its_part = |outfit: OutfitKey| {
        let mut types = view.cards.outfits[outfit as usize].types.iter();
        types.any(|(card, _)| is_its_part(&view.cards.types[*card]))
    };
    // Types of card outlast their nodes, but a restart forgets them.
    let may_get_parts =
        || view.cards.types.iter().any(is_its_part) && view.outfits().any(has_its_part);
    work.form.sets.iter().any(|set| set.gpu.is_some())
        && (view.path(work.account).iter().any(has_models) || may_get_parts())
}

/// Whether a workload's submitter matters to any of its accounts.
pub fn depend_on_submitter(view: &View, work: &Work) -> bool {
    let mut allowances = view
        .path(work.account)
        .iter()
        .filter_map(|key| view.allowance(*key));
    allowances.any(|allowance| allowance.layout.counts_users)
}

/// Whether nodes of an outfit have every GPU resource that a pod requests.
pub fn has_cards_for(view: &View, outfit: OutfitKey, set: &SetForm) -> bool {
    let is_installed = |res| view.cards.type_in(outfit, res).is_some_and(|(_, is)| is);
    set.devices.iter().all(|(res, _)| is_installed(*res))
}

/// For pods that have their nodes. An outside pod has no submitter.
pub fn on_nodes<'a>(
    view: &View,
    (project, submitter): (AccountKey, Option<Name>),
    pods: impl Iterator<Item = (&'a NodeState, &'a SetForm, u32)>,
) -> Debits {
    let mut debits = of_everything(view, project, submitter);
    for (node, set, pods) in pods {
        for taken in node
            .outfit
            .into_iter()
            .flat_map(|one| taken(view, one, set, pods))
        {
            add_models(view, project, taken, &mut debits);
        }
    }
    debits
}

/// The GPUs of so many pods of each set and their debits, at the most that any of these outfits
/// would make of them.
pub fn at_most(view: &View, work: &Work, pods: &[u32], outfits: &Outfits) -> (Amount, Debits) {
    let (mut gpus, mut debits) = (0, of_everything(view, work.account, Some(work.submitter)));
    for (set, pods) in work.form.sets.iter().zip(pods) {
        let (mut most_gpus, mut most_debits) = (None, Debits::new());
        for outfit in outfits.listed() {
            let (mut here, mut debits_here) = (None, Debits::new());
            for taken in taken(view, outfit, set, *pods) {
                *here.get_or_insert(0) += taken.1;
                add_models(view, work.account, taken, &mut debits_here);
            }
            most_gpus = most_gpus.max(here);
            merge(&mut most_debits, &debits_here, u64::max);
        }
        gpus += most_gpus.unwrap_or(times(set.share.gpus(), (*pods).into()));
        merge(&mut debits, &most_debits, u64::saturating_add);
    }
    (gpus, debits)
}

/// Adds debits to others, with `combine` for the GPUs of two that are in one book.
pub fn merge(debits: &mut Debits, more: &[Debit], combine: fn(u64, u64) -> u64) {
    for debit in more {
        match debits.iter_mut().find(|one| one.book == debit.book) {
            Some(known) => known.gpus = combine(known.gpus, debit.gpus),
            None => debits.push(*debit),
        }
    }
}

/// In the books that count all of a workload, whatever its cards.
fn of_everything(view: &View, project: AccountKey, submitter: Option<Name>) -> Debits {
    let mut debits = Debits::new();
    for account in view.path(project).iter().copied() {
        let counts_users = view
            .allowance(account)
            .is_some_and(|it| it.layout.counts_users);
        let of_user = submitter.filter(|_| counts_users).map(Heading::User);
        for heading in [Heading::All].into_iter().chain(of_user) {
            let book = Book { account, heading };
            debits.push(Debit { book, gpus: 0 });
        }
    }
    debits
}

fn taken(view: &View, outfit: OutfitKey, set: &SetForm, pods: u32) -> impl Iterator<Item = Taken> {
    let devices = set.devices.iter().filter(move |_| pods > 0);
    devices.filter_map(move |(res, count)| {
        let (card, _) = view.cards.type_in(outfit, *res)?;
        let devices = times(*count, pods.into());
        Some((card, times(devices, view.cards.types[card].gpus())))
    })
}

/// The books of models in which an account counts a type of card.
pub fn books_of<'a>(
    view: &View<'a>,
    account: AccountKey,
    card: usize,
) -> impl Iterator<Item = Book> + use<'a> {
    let layout = view.allowance(account).map(|allowance| &allowance.layout);
    let headings = layout.and_then(|layout| layout.headings_of_cards.get(card));
    let headings = headings.into_iter().flatten().copied();
    headings.map(move |heading| Book { account, heading })
}

fn add_models(view: &View, project: AccountKey, (card, gpus): Taken, debits: &mut Debits) {
    let (path, gpus) = (view.path(project).iter(), narrow(gpus));
    for book in path.flat_map(|account| books_of(view, *account, card)) {
        merge(debits, &[Debit { book, gpus }], u64::saturating_add);
    }
}
