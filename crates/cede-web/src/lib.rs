//! cede's HTTP interface.
