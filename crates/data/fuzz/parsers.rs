//! Fuzzes every parser in the crate. The first byte chooses the kind of file.
#![no_main]

#[path = "../tests/feed/mod.rs"]
mod feed;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((kind, bytes)) = input.split_first() {
        drop(feed::feed(feed::NAMES[usize::from(*kind) % feed::NAMES.len()], bytes));
    }
});
