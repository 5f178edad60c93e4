//! Damage to a valid file of each kind gives an error or a clip, and never a panic.

mod feed;

use std::io::{Cursor, Write};

use feed::{NAMES, feed};
use ndarray_npy::WriteNpyExt;
use nextframe_testing::{damage, seeded};
use proptest::prelude::*;

fn valid(name: &str) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let image = image::RgbImage::from_fn(9, 7, |x, y| image::Rgb([(x * y) as u8; 3]));
    match name {
        "a.npy" => ndarray::Array3::from_elem((2, 3, 5), 0.5f32).write_npy(&mut bytes).unwrap(),
        "a.npz" => {
            let mut archive = zip::ZipWriter::new(&mut bytes);
            archive.start_file("a.npy", zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&valid("a.npy")).unwrap();
            archive.finish().unwrap();
        }
        "a.gif" => image.write_to(&mut bytes, image::ImageFormat::Gif).unwrap(),
        "a.jpg" => image.write_to(&mut bytes, image::ImageFormat::Jpeg).unwrap(),
        "digits-idx3-ubyte" => return [0x803u32, 2, 2, 2, 7, 7].map(u32::to_be_bytes).concat(),
        "digits.gz" => {
            let mut gzip = flate2::write::GzEncoder::new(&mut bytes, Default::default());
            gzip.write_all(&valid("digits-idx3-ubyte")).unwrap();
        }
        "a.y4m" => return "YUV4MPEG2 W2 H1 Cmono\nFRAME\nabFRAME\ncd".into(),
        "list.txt" => return "\u{feff}A \r\n\r\nA\r\n".into(),
        "classInd.txt" => return "\u{feff}1 A \r\n\r\n2 B\r\n".into(),
        "trainlist01.txt" => return "\u{feff}A 1 \r\n\r\nA 1\r\n".into(),
        _ => return "\u{feff}1.pgm 1 \r\n\r\n1.pgm 2 \r\n".into(),
    }
    bytes.into_inner()
}

#[test]
fn the_undamaged_files_are_read() {
    for name in NAMES {
        feed(name, &valid(name)).unwrap();
        // The fuzzer's first inputs. See docs/testing.md.
        let corpus = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus");
        let kind = NAMES.iter().position(|other| *other == name).unwrap() as u8;
        std::fs::create_dir_all(&corpus).unwrap();
        std::fs::write(corpus.join(name), [vec![kind], valid(name)].concat()).unwrap();
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_file_is_read_or_named(
        (name, bytes) in prop::sample::select(&NAMES[..]).prop_flat_map(|name| (Just(name), damage(valid(name))))
    ) {
        if let Err(error) = feed(name, &bytes) {
            prop_assert!(matches!(error, nextframe_data::Error::Read { .. }), "{error}");
        }
    }
}
