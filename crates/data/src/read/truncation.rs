//! Signs of truncation in the formats whose decoders pass over it in silence.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

/// More than any Ogg page, and than the headers that are looked at.
const SPAN: u64 = 1 << 16;
/// How the identifier of ASF's File Properties object begins.
const ASF_PROPERTIES: [u8; 8] = [0xA1, 0xDC, 0xAB, 0x8C, 0x47, 0xA9, 0xCF, 0x11];

/// The decoder fills what is missing with grey. A thumbnail has an end marker of its own, so the
/// segments before the scan are stepped over.
pub(super) fn is_cut_jpeg(bytes: &[u8]) -> bool {
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xFF, 0xC0..=0xCF | 0xDB..=0xFE, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|marker| marker == [0xFF, 0xD9])
}

/// For the containers in which ffmpeg may take a cut for the end.
pub(super) fn is_cut_video(path: &Path) -> io::Result<bool> {
    let (mut file, mut head) = (BufReader::new(File::open(path)?), Vec::new());
    let len = file.get_ref().metadata()?.len();
    file.by_ref().take(SPAN).read_to_end(&mut head)?;
    let eight_at = |place: usize| head.get(place..)?.first_chunk::<8>().copied();
    Ok(match head[..] {
        [b'Y', b'U', b'V', b'4', ..] => is_cut_y4m(file, len)?,
        [b'O', b'g', b'g', b'S', ..] => is_cut_ogg(file, len)?,
        [b'R', b'I', b'F', b'F', ..] => is_cut_riff(file, len)?,
        [b'F', b'L', b'V', 1, ..] => is_cut_flv(file, len)?,
        [0x30, 0x26, 0xB2, 0x75, ..] => {
            let properties = head.windows(8).position(|bytes| bytes == ASF_PROPERTIES);
            // A broadcast, which the lowest flag marks, does not know its size.
            let properties =
                properties.filter(|place| head.get(place + 88).is_some_and(|flags| flags & 1 == 0));
            properties
                .and_then(|place| eight_at(place + 40))
                .is_some_and(|size| len < u64::from_le_bytes(size))
        }
        // MXF's first partition says where its last begins, after a length that says how long it is itself.
        [0x06, 0x0E, 0x2B, 0x34, _, _, _, _, _, _, _, _, _, _, _, _, length, ..] => {
            let footer = eight_at(41 + usize::from(length.saturating_sub(0x80)));
            footer.is_some_and(|footer| len <= u64::from_be_bytes(footer))
        }
        // Each packet of a transport stream begins with 0x47, in M2TS after a time stamp.
        _ => [(188, 0), (192, 4)].into_iter().any(|(size, first)| {
            (0..5).all(|packet| head.get(first + packet * size) == Some(&0x47))
                && !len.is_multiple_of(size as u64)
        }),
    })
}

/// All its frames have one size, which is the distance from the first marker to the second.
fn is_cut_y4m(mut file: BufReader<File>, len: u64) -> io::Result<bool> {
    file.rewind()?;
    let (header, mut line) = (file.skip_until(b'\n')? as u64, Vec::new());
    let mut position = header;
    while file.by_ref().take(SPAN << 14).read_until(b'\n', &mut line)? > 0 {
        position += line.len() as u64;
        match (position - header, line.ends_with(b"FRAME\n")) {
            (size @ 7.., true) => return Ok(!(len - header).is_multiple_of(size - 6)),
            // The first marker has parameters, so its frames may differ.
            (size, false) if size == line.len() as u64 => break,
            _ => line.clear(),
        }
    }
    Ok(false)
}

fn word_at(file: &mut BufReader<File>, place: u64) -> io::Result<[u8; 4]> {
    let mut word = [0; 4];
    file.seek(SeekFrom::Start(place))?;
    file.read_exact(&mut word).map(|()| word)
}

/// An AVI file is one or more chunks that state their size, unless it was written to a pipe.
fn is_cut_riff(mut file: BufReader<File>, len: u64) -> io::Result<bool> {
    let mut start = 0;
    while start + 8 <= len && word_at(&mut file, start)? == *b"RIFF" {
        match u32::from_le_bytes(word_at(&mut file, start + 4)?) {
            0 | u32::MAX => break,
            size if start + 8 + u64::from(size) > len => return Ok(true),
            size => start += 8 + u64::from(size).next_multiple_of(2),
        }
    }
    Ok(false)
}

/// It ends with its last tag's size, and that tag begins with the same less its header's.
fn is_cut_flv(mut file: BufReader<File>, len: u64) -> io::Result<bool> {
    let size = u32::from_be_bytes(word_at(&mut file, len - 4)?);
    let Some(start) = len.checked_sub(4 + u64::from(size)) else { return Ok(true) };
    Ok(u32::from_be_bytes(word_at(&mut file, start)?) % (1 << 24) + 11 != size)
}

/// Its last page must end where the file does, and be marked as the end of a stream.
fn is_cut_ogg(mut file: BufReader<File>, len: u64) -> io::Result<bool> {
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(len.saturating_sub(SPAN)))?;
    file.read_to_end(&mut tail)?;
    let is_last = |page: &[u8]| {
        let sizes = page.get(27..27 + usize::from(*page.get(26)?))?;
        let size = 27 + sizes.iter().map(|&size| 1 + usize::from(size)).sum::<usize>();
        Some(size == page.len() && page[5] & 4 != 0)
    };
    let mut pages =
        (0..tail.len()).map(|start| &tail[start..]).filter(|page| page.starts_with(b"OggS"));
    Ok(!pages.any(|page| is_last(page) == Some(true)))
}
