//! cede's one-machine driver.
