//! Benchmarks of the nextframe crates
