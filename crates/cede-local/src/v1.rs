//! What released callers use in place of a successor.

cede_runtime::store_v1!(crate::Machine);
