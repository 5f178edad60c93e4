//! Arrays as NumPy writes them, byte by byte, against their plainest twins.

use std::fs;
use std::io::Write;

use ndarray::{Array3, Array4, s};
use nextframe_data::*;
use nextframe_testing::assert_error;
use zip::CompressionMethod::{Deflated, Stored};

fn npy(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn npz(npy: &[u8], method: zip::CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(method);
    archive.start_file("a.npy", options).unwrap();
    archive.write_all(npy).unwrap();
    archive.finish().unwrap().into_inner()
}

fn read(name: &str, bytes: &[u8], options: &ReadOptions) -> Result<Vec<Frame>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    Clip::open(folder.path().join(name), options)?.read()
}

#[test]
fn every_type_order_and_container_gives_the_same_pixels() {
    let values =
        Array4::from_shape_fn((3, 5, 6, 2), |(t, y, x, c)| (t * 31 + y * 12 + x * 2 + c) as u8);
    let options = ReadOptions {
        layout: Some("thwc".into()),
        range: Some([0.0, 128.0]),
        ..Default::default()
    };
    let twin: Vec<Frame> = values
        .outer_iter()
        .map(|frame| frame.mapv(|value| f32::from(value) / 128.0).into())
        .collect();
    for code in ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"] {
        for (order, is_fortran) in [('<', false), ('<', true), ('>', false), ('>', true)] {
            let encode = |value: &u8| {
                let mut bytes = match code {
                    "f2" => half::f16::from(*value).to_le_bytes().to_vec(),
                    "f4" => f32::from(*value).to_le_bytes().into(),
                    "f8" => f64::from(*value).to_le_bytes().into(),
                    _ => u64::from(*value).to_le_bytes()[..code[1..].parse().unwrap()].into(),
                };
                if order == '>' {
                    bytes.reverse();
                }
                bytes
            };
            let stored = if is_fortran { values.t() } else { values.view() };
            let data: Vec<_> = stored.iter().flat_map(encode).collect();
            let file = npy(&format!("'{order}{code}'"), is_fortran, "3, 5, 6, 2", &data);
            for (name, bytes) in
                [("a.npz", npz(&file, Stored)), ("a.NPZ", npz(&file, Deflated)), ("a.npy", file)]
            {
                assert_eq!(
                    read(name, &bytes, &options).unwrap(),
                    twin,
                    "{name} {order}{code} {is_fortran}"
                );
            }
        }
    }
}

#[test]
fn an_array_of_several_blocks_reads_whole_in_either_order() {
    let pixel = |(t, y, x): (usize, usize, usize)| (t * 7 + y * 3 + x) as u16;
    let values = Array3::from_shape_fn((37, 700, 710), pixel);
    for (is_fortran, stored) in [(false, values.view()), (true, values.t())] {
        let data: Vec<_> = stored.iter().flat_map(|value| value.to_be_bytes()).collect();
        let frames = read(
            "a.npy",
            &npy("'>u2'", is_fortran, "37L, 700L, 710L", &data),
            &ReadOptions::default(),
        );
        let twin =
            (0..37).map(|time| values.slice(s![time, .., .., ndarray::NewAxis]).to_owned().into());
        assert!(frames.unwrap().into_iter().eq(twin.map(|frame: Frame| frame)));
    }
}

#[test]
fn claims_past_the_limits_are_refused() {
    let refused = |name, bytes: &[u8], words: &[&str]| {
        assert_error(read(name, bytes, &ReadOptions::default()), words)
    };
    refused("a.npy", &npy("'|u1'", false, "9, 99999999999, 99999999999", &[0; 9]), &["truncated"]);
    refused("a.npy", &npy("'|u1'", false, "2, 5, 6", &[0; 59]), &["truncated"]);
    refused("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}", &["header", "10000"]);
    refused("a.npy", &npy(&"[".repeat(5000), false, "5, 6", &[]), &["structured"]);
    refused("a.npy", &npy("'|O'", false, "5, 6", &[0; 240]), &["not supported"]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("huge.npy");
    fs::write(&path, npy("'|u1'", false, "20000, 20000", &[])).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_len(1 << 29).unwrap();
    assert_error(Clip::open(&path, &ReadOptions::default()), &["20000x20000", "limits"]);

    let mut archive = npz(&npy("'|u1'", false, "2, 5, 6", &[7; 60]), Stored);
    let pixel = archive.windows(4).position(|bytes| bytes == [7; 4]).unwrap();
    archive[pixel] = 8;
    refused("a.npz", &archive, &["a.npz", "checksum"]);
    refused("a.npz", &archive[..150], &["truncated"]);
}

#[test]
fn half_floats_are_written_back_as_they_came() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.npy", "out.npy"].map(|name| folder.path().join(name));
    let data: Vec<_> = (0..30u16).flat_map(|bits| (bits * 500).to_le_bytes()).collect();
    fs::write(&input, npy("'<f2'", false, "5, 6", &data)).unwrap();
    let clip = Clip::open(input, &ReadOptions::default()).unwrap();
    let mut writer = ClipWriter::create(&output, 1).unwrap().encoding(clip.encoding().unwrap());
    writer.push(&clip.read().unwrap()[0]).unwrap();
    writer.finish().unwrap();
    assert!(fs::read(output).unwrap().ends_with(&data));
}
