//! Times one line of `rows.txt`.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    nextframe_benches::keep_pages();
    nextframe_benches::time_row();
}
