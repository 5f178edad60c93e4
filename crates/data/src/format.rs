use std::path::Path;

/// What a file's ending says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Image,
    Gif,
    Array,
    List,
    Video,
    Unknown,
}

pub(crate) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match ending(path).as_str() {
            "bmp" | "jpeg" | "jpg" | "pbm" | "pgm" | "png" | "apng" | "pnm" | "ppm" | "tif"
            | "tiff" | "webp" => Self::Image,
            "gif" => Self::Gif,
            "npy" | "npz" => Self::Array,
            "list" | "lst" | "txt" => Self::List,
            "3gp" | "avi" | "flv" | "m2ts" | "m4v" | "mkv" | "mov" | "mp4" | "mpeg" | "mpg"
            | "mts" | "mxf" | "ogv" | "ts" | "webm" | "wmv" | "y4m" => Self::Video,
            _ => Self::Unknown,
        }
    }
}
