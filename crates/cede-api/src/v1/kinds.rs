//! What was first released of [`crate::manifest`].

/// The kinds of cede's API group, but for Tenant.
pub const OWN_KINDS: [&str; 4] = ["Project", "Reservation", "Settings", "Ticket"];
