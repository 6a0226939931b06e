//! The scheduling decisions of cede: who starts, who is stopped, and why.
