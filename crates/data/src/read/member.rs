//! The bytes of an `.npy` file, or of one inside an `.npz`, mapped rather than loaded.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{Mmap, MmapOptions};
use zip::read::ZipFile;

use crate::error::Problem;
use crate::format::ending;

/// Deflate can shrink data by no more than this.
const MAX_RATIO: u64 = 1032;
/// The unpacked arrays that are kept for their next read, and their bytes. The newest always is.
const KEPT_ARRAYS: usize = 64;
const KEPT_BYTES: usize = 1 << 30;

static KEPT: Mutex<VecDeque<Arc<Mmap>>> = Mutex::new(VecDeque::new());

/// One array's place on disk.
#[derive(Debug)]
pub(crate) struct Member {
    path: PathBuf,
    pub key: Option<String>,
    unpacked: Mutex<Weak<Mmap>>,
    is_checked: AtomicBool,
}

impl Member {
    pub fn new(path: &Path, key: Option<&str>) -> Self {
        let (path, key) = (path.into(), key.map(Into::into));
        Self { path, key, unpacked: Mutex::default(), is_checked: false.into() }
    }

    /// Calls `read` with the bytes and their number.
    pub fn read<T>(
        &self,
        read: impl FnOnce(&mut dyn Read, u64) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if ending(&self.path) != "npz" {
            return read(&mut File::open(&self.path)?, self.path.metadata()?.len());
        }
        self.in_archive(|entry| {
            let bytes = entry.size();
            read(entry, bytes)
        })
    }

    /// A compressed array is first unpacked into a temporary file, which cannot outlast the process.
    pub fn map(&self) -> Result<Arc<Mmap>, Problem> {
        let file = File::open(&self.path)?;
        if ending(&self.path) != "npz" {
            return Ok(map(&file, 0)?.into());
        }
        let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        let open = |entry: &mut ZipFile<_>| {
            // One byte more than it claims, so that the checksum is read.
            let (is_stored, limit) =
                (entry.compression() == zip::CompressionMethod::Stored, entry.size() + 1);
            if let Some(start) = entry.data_start().filter(|_| is_stored) {
                if !self.is_checked.load(Ordering::Relaxed) {
                    io::copy(&mut entry.take(limit), &mut io::sink())?;
                    self.is_checked.store(true, Ordering::Relaxed);
                }
                return Ok(map(&file, start)?.into());
            }
            let unpack =
                |mut file| io::copy(&mut entry.take(limit), &mut file).and_then(|_| map(&file, 0));
            let map = Arc::new(tempfile::tempfile().and_then(unpack).map_err(|error| {
                format!("it cannot be unpacked into {}: {error}", std::env::temp_dir().display())
            })?);
            keep(map.clone());
            Ok(map)
        };
        let map = unpacked.upgrade().map_or_else(|| self.in_archive(open), Ok)?;
        *unpacked = Arc::downgrade(&map);
        Ok(map)
    }

    fn in_archive<T>(
        &self,
        read: impl FnOnce(&mut ZipFile<BufReader<File>>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(&self.path)?))
            .map_err(|error| format!("it is truncated, or not an .npz archive ({error})"))?;
        let names = archive.file_names().collect::<Result<Vec<_>, _>>()?;
        let keys: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".npy")).collect();
        let name = match (self.key.as_deref(), &keys[..]) {
            (None, [only]) => format!("{only}.npy"),
            (Some(key), _) if keys.contains(&key) => format!("{key}.npy"),
            _ => return Err(format!("it holds the arrays {keys:?}; choose one with --key").into()),
        };
        let mut entry = archive.by_name(&name)?;
        let (claimed, length) = (entry.size(), self.path.metadata()?.len());
        if claimed > MAX_RATIO.saturating_mul(length) {
            return Err(format!("it is damaged: its {length} bytes claim to hold {claimed}").into());
        }
        read(&mut entry)
    }
}

fn keep(map: Arc<Mmap>) {
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    kept.truncate(KEPT_ARRAYS - 1);
    kept.push_front(map);
    while kept.len() > 1 && kept.iter().map(|map| map.len()).sum::<usize>() > KEPT_BYTES {
        kept.pop_back();
    }
}

/// Maps a file from `start` on. It must not be changed while the map lives.
pub(crate) fn map(file: &File, start: u64) -> io::Result<Mmap> {
    // SAFETY: the map is only read, and the docs tell users not to change an array that is in use.
    unsafe { MmapOptions::new().offset(start).map(file) }
}

/// Stops the pages that have been read from counting as this process's memory.
pub(super) fn release(map: &Mmap) -> io::Result<()> {
    #[cfg(unix)]
    // SAFETY: every map here is a shared, read-only one of a file, so the pages come back unchanged.
    unsafe {
        map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed)?;
    }
    Ok(())
}
