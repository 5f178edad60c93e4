//! Gives any bytes to the crate's parsers, for the property tests and the fuzzer alike.

#[allow(dead_code)]
#[path = "../../src/read/truncation.rs"]
mod truncation;

use std::fs;

use nextframe_data::*;

/// The files that the bytes can stand for.
pub const NAMES: [&str; 11] = [
    "a.npy",
    "a.npz",
    "a.gif",
    "a.jpg",
    "list.txt",
    "digits-idx3-ubyte",
    "digits.gz",
    "classInd.txt",
    "trainlist01.txt",
    "A_test_split1.txt",
    "a.y4m",
];

/// Reads `bytes` as the file `name`. Whatever they are, it must neither panic nor hang.
pub fn feed(name: &str, bytes: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (root, path, options) = (folder.path(), folder.path().join(name), ReadOptions::default());
    let mut bytes = bytes.to_vec();
    if name.ends_with(".txt") {
        fs::create_dir(root.join("A")).unwrap();
        for (name, text) in [
            ("A/1.pgm", "P2 1 1 1 1 "),
            ("classInd.txt", "1 A"),
            ("trainlist01.txt", "A 1"),
            ("testlist01.txt", "A"),
            ("B_test_split1.txt", "gone 0"),
        ] {
            fs::write(root.join(name), text).unwrap();
        }
        // A list must not lead out of the folder.
        bytes.retain(|byte| !b"/\\".contains(byte));
        bytes.dedup_by(|a, b| [*a, *b] == *b"..");
    }
    fs::write(&path, &bytes).unwrap();
    match name {
        "list.txt" => find_clips(path, &options).map(drop),
        "digits-idx3-ubyte" | "digits.gz" => Digits::read(path).map(drop),
        "classInd.txt" | "trainlist01.txt" => {
            Actions::ucf101(root, root, 1, Missing::Skip, &options).map(drop)
        }
        "A_test_split1.txt" => Actions::hmdb51(root, root, 1, Missing::Skip, &options).map(drop),
        // Starting ffmpeg is slow, and the product's own part comes before it.
        "a.y4m" => truncation::is_cut_video(&path)
            .map(drop)
            .map_err(|error| Error::Read { path, problem: error.to_string() }),
        _ => Clip::open(path, &options).and_then(|clip| {
            drop(clip.features());
            clip.frames()?.take(20).try_for_each(|frame| frame.map(drop))
        }),
    }
}
