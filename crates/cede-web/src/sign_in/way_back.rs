//! The page that a user returns to after signing in.

use serde::{Deserialize, Serialize};

/// It has to fit in a cookie.
const LONGEST: usize = 2000;

/// A path of this console with its query. Anything else that is asked for becomes the dashboard.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String")]
pub(crate) struct WayBack(String);

impl Default for WayBack {
    fn default() -> Self {
        Self("/".into())
    }
}

impl From<String> for WayBack {
    fn from(asked: String) -> Self {
        // Browsers read a backslash as a slash and skip tabs, and two slashes begin another host.
        let is_plain = asked.chars().all(|c| c.is_ascii_graphic() && c != '\\');
        let is_here = is_plain && asked.starts_with('/') && !asked.starts_with("//");
        // A way back that signs in would let a link choose who the user is.
        let resolved = reqwest::Url::parse(&format!("http://localhost{asked}"));
        let is_page = resolved.is_ok_and(|url| !url.path().starts_with(super::LOGIN));
        if is_here && is_page && asked.len() <= LONGEST {
            Self(asked)
        } else {
            Self::default()
        }
    }
}

impl WayBack {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `?next=…`, for an address that leads here in the end.
    pub fn as_query(&self) -> String {
        format!("?next={}", crate::escaped(&self.0))
    }
}
