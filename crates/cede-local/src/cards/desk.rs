//! What the driver and the socket's routes tell each other about the cards.

use axum::Router;

use crate::Machine;

#[derive(Clone, Default)]
pub struct Desk {}

pub fn routes() -> Router<Machine> {
    Router::new()
}
