//! Tells people what happens to their work, by webhook and by mail.

#[derive(Clone)]
pub struct Notifier {}
