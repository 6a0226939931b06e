//! cede's Kubernetes driver.
