//! Tests of the readers and of replays, from files to figures.

mod files;
mod fuzz;
mod partitioned;
mod readers;
mod report;
