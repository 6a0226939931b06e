//! Tests of the engine from outside, with the checker on every plan.

mod properties;
mod rig;
mod scenarios;
mod script;
