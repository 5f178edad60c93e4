use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::Format;
use crate::read::array::ArrayFile;
use crate::read::{images, video};
use crate::{ArrayOptions, Encoding, Error, Frame, Result, Sequence, dataset};

/// A clip on disk. Nothing is decoded until its frames are asked for.
#[derive(Clone, Debug)]
pub struct Clip {
    path: PathBuf,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Video,
    Image,
    Folder(Vec<PathBuf>),
    /// One of the array's clips.
    Array(Arc<ArrayFile>, usize),
}

impl Clip {
    /// Finds the one clip at `path`. A file that is no image or array is left to ffmpeg.
    pub fn open(path: impl AsRef<Path>, options: &ArrayOptions) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            let images: Vec<_> = dataset::files(path, 1)?
                .into_iter()
                .filter(|file| Format::of(file) == Format::Image && !images::is_animated(file))
                .collect();
            if images.is_empty() {
                return Err(Error::read(
                    path,
                    "the folder holds no still images; give a video file, or a folder of its frames",
                ));
            }
            return Ok(Self::of_images(path, images));
        }
        match <[Self; 1]>::try_from(Self::in_file(path, options)?) {
            Ok([clip]) => Ok(clip),
            Err(clips) => Err(Error::read(
                path,
                format!("it holds {} clips, and one is needed here", clips.len()),
            )),
        }
    }

    pub(crate) fn of_images(folder: &Path, images: Vec<PathBuf>) -> Self {
        Self { path: folder.into(), source: Source::Folder(images) }
    }

    pub(crate) fn in_file(path: &Path, options: &ArrayOptions) -> Result<Vec<Self>> {
        dataset::check_file(path)?;
        let clip = |source| Self { path: path.into(), source };
        match Format::of(path) {
            Format::Image | Format::Gif => Ok(vec![clip(Source::Image)]),
            Format::Video | Format::Unknown => Ok(vec![clip(Source::Video)]),
            Format::List => Err(Error::read(path, "it is a list, and a clip is needed here")),
            Format::Array => {
                let file = Arc::new(
                    ArrayFile::open(path, options).map_err(|problem| Error::read(path, problem))?,
                );
                Ok((0..file.clips())
                    .map(|index| clip(Source::Array(file.clone(), index)))
                    .collect())
            }
        }
    }

    /// The file or folder that holds the clip.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Decodes the frames one at a time. There is at least one, and all have the same size.
    pub fn frames(&self) -> Result<Frames> {
        let failed = |problem| Error::read(&self.path, problem);
        let path = self.path.clone();
        let named = move |frame: std::result::Result<Frame, _>| {
            frame.map_err(|problem| Error::read(&path, problem))
        };
        let decoder: Box<dyn Iterator<Item = Result<Frame>>> = match &self.source {
            Source::Video => Box::new(video::frames(&self.path).map_err(failed)?.map(named)),
            Source::Image => Box::new(images::frames(&self.path).map_err(failed)?.map(named)),
            Source::Folder(files) => Box::new(images::folder_frames(files.clone())?),
            Source::Array(file, index) => Box::new(file.frames(*index).map_err(failed)?.map(named)),
        };
        Ok(Frames { decoder: Some(decoder), path: self.path.clone(), first: None, count: 0 })
    }

    /// Decodes every frame.
    pub fn read(&self) -> Result<Vec<Frame>> {
        self.frames()?.collect()
    }

    /// The last `count` frames, holding no others. Fewer are an error.
    pub fn last_frames(&self, count: usize) -> Result<Vec<Frame>> {
        let mut last = Vec::new();
        for frame in self.frames()? {
            last.push(frame?);
            last.drain(..last.len().saturating_sub(count));
        }
        if last.len() < count {
            return Err(Error::read(
                &self.path,
                format!(
                    "too few frames: it has {}, and {count} are needed; give a longer clip",
                    last.len()
                ),
            ));
        }
        Ok(last)
    }

    /// Frames a second, for a video or an animated image. A video's needs the `ffprobe` program.
    pub fn frame_rate(&self) -> Result<Option<f64>> {
        let rate = match &self.source {
            Source::Video => video::frame_rate(&self.path),
            Source::Image => images::frame_rate(&self.path),
            Source::Folder(_) | Source::Array(..) => Ok(None),
        };
        Ok(rate
            .map_err(|problem| Error::read(&self.path, problem))?
            .filter(|rate| rate.is_normal()))
    }

    /// Whether it is an array of two axes, which can stand for features as well as for one image.
    pub fn is_matrix(&self) -> bool {
        matches!(&self.source, Source::Array(file, _) if file.layout() == "hw")
    }

    /// Reads such an array as `[time, width]` features. See [`Sequence::read_features`].
    pub fn features(&self) -> Result<Sequence> {
        match &self.source {
            Source::Array(file, _) => Sequence::read_features(&self.path, file.key()),
            _ => Err(Error::read(&self.path, "features must be a [time, width] array")),
        }
    }

    /// Hashes what decides its frames: its files' paths, sizes and times, and how an array is read.
    pub fn fingerprint(&self, hasher: &mut impl Hasher) -> Result<()> {
        let files = match &self.source {
            Source::Folder(files) => files,
            _ => std::slice::from_ref(&self.path),
        };
        for file in files {
            let mut stamp = || -> std::io::Result<()> {
                let metadata = file.metadata()?;
                (file.canonicalize()?, metadata.len(), metadata.modified()?).hash(hasher);
                Ok(())
            };
            stamp().map_err(|error| Error::read(file, error))?;
        }
        if let Source::Array(file, index) = &self.source {
            (file.key(), file.layout(), file.encoding.range.map(f64::to_bits), index).hash(hasher);
        }
        Ok(())
    }

    /// The type and range of the array that holds the clip, if one does.
    pub fn encoding(&self) -> Option<Encoding> {
        if let Source::Array(file, _) = &self.source { Some(file.encoding) } else { None }
    }
}

impl fmt::Display for Clip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.source {
            Source::Array(file, index) if file.clips() > 1 => {
                write!(f, "{}[{index}]", self.path.display())
            }
            _ => self.path.display().fmt(f),
        }
    }
}

/// A [`Clip`]'s frames in order. It ends after an error.
pub struct Frames {
    decoder: Option<Box<dyn Iterator<Item = Result<Frame>>>>,
    path: PathBuf,
    first: Option<String>,
    count: usize,
}

impl Iterator for Frames {
    type Item = Result<Frame>;

    fn next(&mut self) -> Option<Result<Frame>> {
        let mut decoder = self.decoder.take()?;
        let Some(frame) = decoder.next() else {
            return (self.count == 0).then(|| Err(Error::read(&self.path, "it holds no frames")));
        };
        self.count += 1;
        Some(frame.and_then(|frame| {
            let size = frame.describe();
            let first = self.first.get_or_insert_with(|| size.clone());
            if size != *first {
                return Err(Error::read(
                    &self.path,
                    format!("frame {} is {size}, but the first is {first}", self.count),
                ));
            }
            self.decoder = Some(decoder);
            Ok(frame)
        }))
    }
}
