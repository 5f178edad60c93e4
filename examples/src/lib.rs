//! Command lines built on the nextframe crates
