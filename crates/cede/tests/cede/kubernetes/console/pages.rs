//! Finds every page by its links, and checks that each fits its window and is accessible.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::sign_in;
use crate::harness::{Browser, Caller, User, wait_until};
use crate::kubernetes::World;

/// The status and the body.
pub fn read(world: &World, who: &Caller, path: &str) -> (u16, String) {
    wait_until("the rate allows it", || {
        let request = world.server.http.get(world.server.url(path));
        let answer = request.bearer_auth(&who.token).send().unwrap();
        let status = answer.status().as_u16();
        (status != 429).then(|| (status, answer.text().unwrap()))
    })
}

/// Every page that links lead to from the dashboard, by its path.
pub fn all_linked(world: &World, who: &Caller) -> BTreeMap<String, String> {
    let (mut pages, mut unread) = (BTreeMap::new(), BTreeSet::from(["/".to_owned()]));
    while let Some(path) = unread.pop_first() {
        let (status, page) = read(world, who, &path);
        assert_eq!(status, 200, "{path}: {page}");
        let links = page
            .split("href=\"")
            .filter_map(|rest| rest.split('"').next());
        let links = links.filter(|link| link.starts_with('/'));
        let links = Vec::from_iter(links.map(|link| link.replace("&amp;", "&")));
        pages.insert(path, page);
        unread.extend(links.into_iter().filter(|link| !pages.contains_key(link)));
    }
    pages
}

pub fn assert_pages_fit(browser: &Browser, world: &World, pages: &[&str]) {
    assert_sound(browser, world, "page", pages);
}

/// The pictures' names begin with `occasion`.
fn assert_sound(browser: &Browser, world: &World, occasion: &str, pages: &[&str]) {
    for page in pages {
        browser.open(&world.server.url(page));
        let facts = "[performance.getEntriesByType('navigation')[0].responseStatus, document.images.length]";
        assert_eq!(browser.evaluate(facts), json!([200, 0]), "{page}");
        browser.assert_sound(&format!("{occasion}{}", page.replace('/', "-")));
    }
}

/// Each page that the user can reach by links, without its filters, that `is_wanted`. The browser must
/// be signed in as that user.
pub fn assert_all_sound(
    browser: &Browser,
    world: &World,
    user: User,
    occasion: &str,
    is_wanted: impl Fn(&str) -> bool,
) {
    let linked = all_linked(world, &world.as_user(user));
    let pages = linked.keys().map(String::as_str);
    let pages = Vec::from_iter(
        pages.filter(|path| !path.contains('?') && !path.starts_with("/api/") && is_wanted(path)),
    );
    assert!(pages.len() >= 10, "{pages:?}");
    assert_sound(browser, world, occasion, &pages);
}

#[test]
fn every_page_of_an_empty_cluster_fits_and_is_accessible() {
    let (world, browser) = (World::new(&[], &[]), Browser::start());
    sign_in(&browser, &world, User::ADMIN);
    assert_all_sound(&browser, &world, User::ADMIN, "empty", |_| true);
}
