//! Reading a page whose words are yet to come.

use super::{Browser, text, wait_until};

impl Browser {
    /// Opens a page until it has these words, which is sooner than it would refresh, and returns its
    /// text.
    #[track_caller]
    pub fn read(&self, url: &str, words: &str) -> String {
        wait_until(&format!("{url} says {words:?}"), || {
            self.open(url);
            let page = text(&self.evaluate("document.body.innerText")).to_owned();
            if page.contains(words) {
                Ok(page)
            } else {
                Err(page)
            }
        })
    }
}
