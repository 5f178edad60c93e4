//! Finding clips in folders and lists.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::format::Format;
use crate::read::images::is_animated;
use crate::{Clip, Error, ReadOptions, Result};

/// Every clip at `path`: a clip, an array of clips, a folder tree, or a text file that lists any of
/// those, one a line, relative to itself. There is at least one.
///
/// In a tree, each video, animation and array is a clip, as are each folder's stills together. Names
/// sort naturally, `2` before `10`. Hidden and unrelated files are passed over.
pub fn find_clips(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Vec<Clip>> {
    let path = path.as_ref();
    if Format::of(path) == Format::List && !path.is_dir() {
        in_list(path, options)
    } else {
        in_tree(path, options)
    }
}

fn in_list(list: &Path, options: &ReadOptions) -> Result<Vec<Clip>> {
    let mut clips = Vec::new();
    for (number, name) in list_lines(list)? {
        let found = in_tree(&list.with_file_name(name), options);
        clips.extend(found.map_err(|error| Error::read(list, format!("line {number}: {error}")))?);
    }
    Ok(clips)
}

/// The lines that are not blank, trimmed, with their numbers. There is at least one.
pub(crate) fn list_lines(list: &Path) -> Result<Vec<(usize, String)>> {
    check_file(list)?;
    let text = std::fs::read_to_string(list)
        .map_err(|error| Error::read(list, format!("{error}; a list must be UTF-8 text")))?;
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let lines = (1..).zip(lines.map(|line| line.trim().to_owned()));
    let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty()).collect();
    if lines.is_empty() {
        return Err(Error::read(list, "the list is empty; put one clip's path on each line"));
    }
    Ok(lines)
}

fn in_tree(path: &Path, options: &ReadOptions) -> Result<Vec<Clip>> {
    if !path.is_dir() {
        return Clip::in_file(path, options);
    }
    let mut clips = Vec::new();
    for files in files(path, usize::MAX)?.chunk_by(|a, b| a.parent() == b.parent()) {
        let mut images = Vec::new();
        for file in files {
            match Format::of(file) {
                Format::Image if !is_animated(file) => images.push(file.clone()),
                Format::Image | Format::Array | Format::Video => {
                    clips.extend(Clip::in_file(file, options)?)
                }
                Format::List | Format::Unknown => {}
            }
        }
        if !images.is_empty() {
            clips.push(Clip::of_images(files[0].parent().unwrap_or(path), images, options));
        }
    }
    if clips.is_empty() {
        Err(Error::read(path, "the folder holds no videos, images or arrays"))
    } else {
        Ok(clips)
    }
}

/// The visible files down to `depth`, in natural order, each folder's together.
pub(crate) fn files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    Ok(entries(folder, depth)?.into_iter().filter(|path| path.is_file()).collect())
}

/// The same with the folders.
pub(crate) fn entries(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let walk =
        WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true).sort_by(|a, b| {
            let by_name =
                || natural(&a.file_name().to_string_lossy(), &b.file_name().to_string_lossy());
            a.path().is_dir().cmp(&b.path().is_dir()).then_with(by_name)
        });
    walk.into_iter()
        .filter_entry(|entry| !is_hidden(entry.path()))
        // A link that leads nowhere fails before that filter sees it.
        .filter(|entry| {
            !entry
                .as_ref()
                .is_err_and(|error| error.depth() > 0 && error.path().is_some_and(is_hidden))
        })
        .map(|entry| Ok(entry.map_err(|error| Error::read(folder, error))?.into_path()))
        .collect()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn natural(a: &str, b: &str) -> std::cmp::Ordering {
    alphanumeric_sort::compare_str(a.to_lowercase(), b.to_lowercase()).then_with(|| a.cmp(b))
}

pub(crate) fn check_file(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(file) if file.is_file() && file.len() == 0 => {
            Err(Error::read(path, "the file is empty"))
        }
        Ok(_) => Ok(()),
        Err(error) => Err(Error::read(path, format!("{error}; check the path"))),
    }
}
