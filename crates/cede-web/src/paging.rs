//! Pages of lists, most of which have to be read whole.
//!
//! A cursor counts the items before it. The rest of a list is kept briefly for whoever was given
//! its cursor, so following `next` to the end reads the engine once, and the pages agree with each
//! other. Any other request reads the list afresh.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::vec::IntoIter;

use cede_runtime::User;
use tokio::time::Instant;

use crate::input::{cursor, page_size};
use crate::problem::Problem;
use crate::wire::Page;

const KEPT_FOR: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 8;

/// A page of a list that can be read in parts. `read` is given how many items to skip, and how many
/// to return at most.
pub async fn part<T, F: Future<Output = Result<Vec<T>, Problem>>>(
    limit: Option<usize>,
    after: Option<&str>,
    read: impl FnOnce(usize, usize) -> F,
) -> Result<Page<T>, Problem> {
    let (size, after) = (size_of_page(limit)?, cursor(after)?.unwrap_or(0));
    // One more tells whether there is a next page.
    let mut items = read(after, size + 1).await?;
    let next = (items.len() > size).then(|| (after + size).to_string());
    items.truncate(size);
    Ok(Page { items, next })
}

fn size_of_page(limit: Option<usize>) -> Result<usize, Problem> {
    page_size(limit, 100, 1000)
}

/// The request that continues a list.
#[derive(PartialEq)]
struct Bookmark {
    user: User,
    list: String,
    after: usize,
}

struct Rest {
    bookmark: Bookmark,
    expires: Instant,
    items: Box<dyn Any + Send>,
}

/// The rest of each list that is being read, oldest first. Cheap to clone.
#[derive(Clone, Default)]
pub struct Pager(Arc<Mutex<VecDeque<Rest>>>);

impl Pager {
    /// `list` names the route, and every parameter that `read` depends on.
    pub async fn page<T: Send + 'static>(
        &self,
        user: &User,
        list: String,
        limit: Option<usize>,
        after: Option<&str>,
        read: impl Future<Output = Result<Vec<T>, Problem>>,
    ) -> Result<Page<T>, Problem> {
        let size = size_of_page(limit)?;
        let mut bookmark = Bookmark {
            user: user.clone(),
            list,
            after: cursor(after)?.unwrap_or(0),
        };
        let mut rest = match self.take(&bookmark) {
            Some(rest) => rest,
            None => {
                let mut all = read.await?;
                all.drain(..bookmark.after.min(all.len()));
                all.into_iter()
            }
        };
        let items = rest.by_ref().take(size).collect();
        if rest.as_slice().is_empty() {
            return Ok(Page { items, next: None });
        }
        bookmark.after += size;
        let next = Some(bookmark.after.to_string());
        self.keep(bookmark, rest);
        Ok(Page { items, next })
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<Rest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take<T: 'static>(&self, bookmark: &Bookmark) -> Option<IntoIter<T>> {
        let mut kept = self.kept();
        let position = kept.iter().position(|rest| rest.bookmark == *bookmark)?;
        let items = kept.remove(position)?.items.downcast().ok()?;
        Some(*items)
    }

    fn keep<T: Send + 'static>(&self, bookmark: Bookmark, items: IntoIter<T>) {
        let expires = Instant::now() + KEPT_FOR;
        let mut kept = self.kept();
        kept.retain(|rest| rest.bookmark != bookmark);
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        kept.push_back(Rest {
            bookmark,
            expires,
            items: Box::new(items),
        });
        let pager = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep_until(expires).await;
            pager.kept().retain(|rest| rest.expires > expires);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A list of five, whose items say which reading of it they come from.
    #[derive(Default)]
    struct List {
        pager: Pager,
        readings: Cell<u32>,
    }

    impl List {
        async fn page(&self, user: &str, list: &str, after: Option<&str>) -> Page<(u32, u32)> {
            let user = User {
                name: user.into(),
                ..User::default()
            };
            let read = async {
                self.readings.set(self.readings.get() + 1);
                Ok((0..5).map(|item| (self.readings.get(), item)).collect())
            };
            let page = self.pager.page(&user, list.into(), Some(2), after, read);
            page.await.unwrap()
        }
    }

    #[tokio::test]
    async fn following_next_to_the_end_reads_the_list_once() {
        let list = List::default();
        let Page {
            mut items,
            mut next,
        } = list.page("ada", "queue", None).await;
        while let Some(after) = next {
            let page = list.page("ada", "queue", Some(&after)).await;
            items.extend(page.items);
            next = page.next;
        }
        assert_eq!(items, [(1, 0), (1, 1), (1, 2), (1, 3), (1, 4)]);
    }

    #[tokio::test]
    async fn another_user_another_list_and_a_repeated_page_are_read_afresh() {
        let list = List::default();
        list.page("ada", "queue", None).await;
        let second = async |user, name| list.page(user, name, Some("2")).await.items;
        assert_eq!(second("bob", "queue").await, [(2, 2), (2, 3)]);
        assert_eq!(second("ada", "nodes").await, [(3, 2), (3, 3)]);
        assert_eq!(second("ada", "queue").await, [(1, 2), (1, 3)]);
        assert_eq!(second("ada", "queue").await, [(4, 2), (4, 3)]);
        assert_eq!(list.page("ada", "queue", Some("9")).await.items, []);
    }

    #[tokio::test]
    async fn of_a_list_that_is_read_in_parts_a_page_reads_its_items_and_one_more() {
        let items_read = &Cell::new(0);
        let page = async |after: &str| {
            let read = async |skip, count| {
                let items = (0..10_000).skip(skip).take(count);
                Ok(items
                    .inspect(|_| items_read.update(|read| read + 1))
                    .collect())
            };
            let Page { items, next } = part(Some(2), Some(after), read).await.unwrap();
            (items, next, items_read.take())
        };
        assert_eq!(page("50").await, (vec![50, 51], Some("52".into()), 3));
        assert_eq!(page("9998").await, (vec![9998, 9999], None, 2));
    }

    #[tokio::test]
    async fn only_the_latest_lists_are_kept() {
        let list = List::default();
        for user in 0..=MOST_KEPT {
            list.page(&user.to_string(), "queue", None).await;
        }
        assert_eq!(list.page("1", "queue", Some("2")).await.items[0], (2, 2));
        assert_eq!(list.page("0", "queue", Some("2")).await.items[0], (10, 2));
    }
}
