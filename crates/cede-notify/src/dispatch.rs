//! The task that turns what happens into messages, for as long as this server schedules.

use std::pin::pin;
use std::time::Duration;

use cede_engine::Engine;
use cede_runtime::{Happening, Listener, StoreError};
use futures::channel::mpsc::{self, UnboundedSender};
use tokio::time::{sleep, timeout};

use crate::Notifier;
use crate::digests::{Digests, Message};
use crate::ledger::Ledger;
use crate::lookout::Lookout;
use crate::news::News;
use crate::routing::Router;
use crate::settings::Settings;

const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
const BETWEEN_LOADS: Duration = Duration::from_secs(10);
/// How long a server that is ending gives to what it has yet to send.
const LAST_CHANCE: Duration = Duration::from_secs(2);

struct Dispatcher<'a> {
    notifier: &'a Notifier,
    /// `None` while there is no destination, so that the loop collects nothing.
    listener: Option<Listener>,
    digests: Digests,
    /// The courier takes from it at once, and bounds what waits for each destination.
    courier: UnboundedSender<Message>,
}

/// However sending ends, no failure goes on promising a retry.
struct Ending<'a>(&'a Ledger);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.give_up_retries();
    }
}

impl Notifier {
    /// Sends until `shutdown`, and then briefly what is left. Dropping the future sends no more.
    /// Poll it before the loop's first pass, and let `shutdown` come after its last.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) {
        let _ending = Ending(&self.ledger);
        let (courier, messages) = mpsc::unbounded();
        let mut delivering = pin!(self.deliver_all(messages));
        let mut dispatcher = Dispatcher {
            notifier: self,
            listener: Some(self.runtime.listen()),
            digests: Digests::default(),
            courier,
        };
        tokio::select! {
            () = dispatcher.keep_dispatching() => {}
            () = &mut delivering => return,
            () = shutdown => {}
        }
        let last = futures::future::join(dispatcher.finish(), delivering);
        if timeout(LAST_CHANCE, last).await.is_err() {
            tracing::warn!("some notifications are not delivered, since the server is ending");
        }
    }
}

impl Dispatcher<'_> {
    async fn keep_dispatching(&mut self) {
        let Notifier {
            keeper, runtime, ..
        } = self.notifier;
        self.load().await;
        let mut lookout = Lookout::new(keeper.latest().announced.clone());
        loop {
            if !keeper.latest().has_destinations() {
                self.listener = None;
                keeper.until_there_are_destinations().await;
                self.listener = Some(runtime.listen());
            }
            sleep(BETWEEN_ROUNDS).await;
            let news = self.take_news(Some(&mut lookout));
            self.gather(news).await;
            let found = runtime
                .read(|engine: &Engine, now| lookout.look(engine, now))
                .await;
            self.remember(&lookout).await;
            self.gather(found.unwrap_or_default()).await;
            let due = self.digests.take_due(runtime.now());
            self.hand_over(due);
        }
    }

    /// Another replica may have changed the settings while it led.
    async fn load(&self) {
        let mut has_failed = false;
        while let Err(fault) = self.notifier.keeper.load().await {
            if !std::mem::replace(&mut has_failed, true) {
                tracing::warn!("no notifications are sent for now: {fault}");
            }
            sleep(BETWEEN_LOADS).await;
        }
    }

    async fn finish(mut self) {
        let news = self.take_news(None);
        self.gather(news).await;
        let rest = self.digests.take_all(self.notifier.runtime.now());
        self.hand_over(rest);
    }

    fn take_news(&self, mut lookout: Option<&mut Lookout>) -> Vec<News> {
        let (happenings, dropped) = self
            .listener
            .as_ref()
            .map(Listener::take)
            .unwrap_or_default();
        self.notifier.ledger.add_dropped(dropped);
        let mut news = Vec::new();
        for (at, happening) in happenings {
            match (happening, &mut lookout) {
                (Happening::Idle(id), Some(lookout)) => lookout.timer_started(id),
                (other, _) => news.extend(News::of(at, other)),
            }
        }
        news
    }

    /// It comes before the messages, so that a crash repeats none. If the vault fails they are sent
    /// all the same, and the next round tries again.
    async fn remember(&self, lookout: &Lookout) {
        let (keeper, announced) = (&self.notifier.keeper, lookout.announced.within_bounds());
        if announced == keeper.latest().announced {
            return;
        }
        let store = |settings: &mut Settings| {
            settings.announced.clone_from(&announced);
            Ok::<_, StoreError>(())
        };
        if let Err(fault) = keeper.change(store).await {
            tracing::debug!("cannot store what was announced: {fault}");
        }
    }

    async fn gather(&mut self, all: Vec<News>) {
        let notifier = self.notifier;
        let (settings, now) = (notifier.keeper.latest(), notifier.runtime.now());
        let mut router = Router::new(&settings, &*notifier.identity, now);
        let mut unchecked = Digests::default();
        for news in &all {
            let routes = router.route(news).await;
            for (digests, recipients) in [
                (&mut self.digests, routes.to),
                (&mut unchecked, routes.unchecked),
            ] {
                for (to, grounds) in recipients {
                    let item = if to.sees_all() {
                        &news.for_administrators
                    } else {
                        &news.for_members
                    };
                    digests.add(to, news.event, item, grounds, now);
                }
            }
        }
        for message in unchecked.take_all(now) {
            let why = "cede could not check that the user who chose it may read its project";
            notifier.ledger.failed(&message, now, 0, false, why);
        }
    }

    fn hand_over(&self, messages: Vec<Message>) {
        for message in messages {
            // The courier outlives the dispatcher.
            let _ = self.courier.unbounded_send(message);
        }
    }
}
