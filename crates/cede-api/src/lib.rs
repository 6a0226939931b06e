//! Public types of cede: projects, settings, tickets, declarations and quantities.
