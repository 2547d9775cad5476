//! Tables against a plain model: random histories, colliding hashes and refused memory.

mod faults;
mod histories;
mod model;
