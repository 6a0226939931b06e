//! Records of cede's preemptions.
