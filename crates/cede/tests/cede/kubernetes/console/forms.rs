//! The console's forms, and what its script does in a browser.
