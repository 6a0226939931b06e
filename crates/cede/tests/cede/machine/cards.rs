//! Cards that others use, that are out of service, and that are close to each other.
