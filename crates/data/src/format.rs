use std::path::Path;

/// What a file's ending says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Image,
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
            "apng" | "bmp" | "gif" | "jfif" | "jpe" | "jpeg" | "jpg" | "pam" | "pbm" | "pgm"
            | "png" | "pnm" | "ppm" | "tif" | "tiff" | "webp" => Self::Image,
            // These cannot be decoded. An error says so, where passing over them would leave a gap.
            "avif" | "exr" | "heic" | "heif" | "jp2" | "jxl" | "tga" => Self::Image,
            "npy" | "npz" => Self::Array,
            "list" | "lst" | "txt" => Self::List,
            "264" | "265" | "3g2" | "3gp" | "asf" | "avi" | "divx" | "dv" | "f4v" | "flv"
            | "h264" | "h265" | "hevc" | "ivf" | "m2t" | "m2ts" | "m2v" | "m4v" | "mj2"
            | "mjpeg" | "mjpg" | "mkv" | "mov" | "mp4" | "mpeg" | "mpg" | "mts" | "mxf" | "nut"
            | "ogv" | "qt" | "rm" | "rmvb" | "ts" | "vob" | "webm" | "wmv" | "y4m" => Self::Video,
            _ => Self::Unknown,
        }
    }
}
