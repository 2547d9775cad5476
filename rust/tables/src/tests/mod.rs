//! Tables against a plain model: random histories, colliding hashes and refused memory.

mod collections;
mod columns;
mod exchange;
mod faults;
mod frequency;
mod histories;
mod model;
mod publishing;
mod samples;
mod training;
