//! What a member is told of other projects.
