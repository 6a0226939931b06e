//! Replays a trace through cede's engine.
