//! The loop that observes, plans, persists and acts.
