//! The page on which users choose their notifications, and administrators where those go.

use axum::Router;

use super::Console;

pub fn pages() -> Router<Console> {
    Router::new()
}
