//! The indexed state that plans are made from. Nothing here decides anything.

pub mod accounts;
pub mod amounts;
pub mod changes;
pub mod declarations;
pub mod entry;
pub mod forms;
mod ledger;
pub mod nodes;
pub mod outside;
pub mod slab;
pub mod sorted;
pub mod timers;
pub mod work;
