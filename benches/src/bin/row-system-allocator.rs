//! Times one line of `rows.txt`, as a program that chooses no allocator would run it.

fn main() {
    nextframe_benches::time_row();
}
