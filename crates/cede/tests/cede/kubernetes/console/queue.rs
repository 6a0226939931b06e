//! The queue and the page of one workload, in a browser.
