//! Reading, writing and sampling video clips
