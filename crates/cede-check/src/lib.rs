//! An independent checker of cede's plans.
