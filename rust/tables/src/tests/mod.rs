//! Tables against a plain model: random histories, colliding hashes and refused memory.

mod columns;
mod faults;
mod histories;
mod model;
mod publishing;
mod samples;
mod training;
