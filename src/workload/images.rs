//! Makes the images that are attached to each request, as data URLs.
//!
//! An entry's images are seeded by its frozen bytes, so a replay gets the same ones.

use std::{
    fs,
    io::Cursor,
    iter,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use image::{
    DynamicImage, ExtendedColorType, ImageEncoder, ImageError, ImageFormat, ImageReader, ImageResult,
    codecs::png::{CompressionType, FilterType, PngEncoder},
    imageops,
};
use rayon::prelude::*;

use super::entry::Entry;
use crate::{
    digest,
    error::{Error, Result},
    progress::format_bytes,
    random::RandomStream,
    request::Prompt,
    spec::Images,
    text::file::FileSizeLimit,
};

/// The most image data in the request bodies of one case, which are all in memory at once.
const MAX_BYTES_PER_CASE: u64 = 8 << 30;
const FILE_LIMIT: FileSizeLimit =
    FileSizeLimit { bytes: 128 << 20, file_kind: "a picture", fix: "remove it from the folder, or scale it down" };
/// The limit on an image file's width and height. The size of the file does not bound the memory of its pixels.
const MAX_SIDE_PIXELS: u32 = 16_384;
const RGB_BYTES_PER_PIXEL: usize = 3;
/// Base64 turns the three bytes of an uncompressed pixel into four.
const BASE64_BYTES_PER_PIXEL: u64 = 4;

/// Gives each entry its images, which are either drawn from the files of a folder or are random noise.
pub(crate) struct ImagePool {
    settings: Images,
    /// The data URLs of the files in `images.source`. If there are none, every image is new noise.
    file_urls: Vec<String>,
    /// The digest of all entries' images, in order.
    pub sha256: String,
}

impl ImagePool {
    pub fn new(settings: &Images, entries: &[Entry], max_entries_per_case: usize) -> Result<Self> {
        if let Some(entry) = entries.iter().find(|entry| !has_user_message(entry)) {
            return Err(Error::input(format!("{} has no user's message to attach `images` to", entry.label()))
                .fix("remove `images`, or replay a file of `messages`"));
        }
        let file_urls = match &settings.source {
            Some(source) => load_folder(&source.path, settings)?,
            None => Vec::new(),
        };
        let mut pool = Self { settings: settings.clone(), file_urls, sha256: String::new() };
        pool.check_memory(max_entries_per_case)?;

        let entry_digests: String =
            entries.par_iter().map(|entry| digest::of_bytes(pool.data_urls(entry).concat().as_bytes())).collect();
        pool.sha256 = digest::of_bytes(entry_digests.as_bytes());
        Ok(pool)
    }

    fn check_memory(&self, max_entries_per_case: usize) -> Result<()> {
        let Images { width, height, count, .. } = &self.settings;
        let bytes_per_image = match self.file_urls.iter().map(String::len).max() {
            Some(longest_url) => longest_url as u64,
            None => BASE64_BYTES_PER_PIXEL * u64::from(width.0 * height.0),
        };
        let total = bytes_per_image.saturating_mul(count.0.into()).saturating_mul(max_entries_per_case as u64);
        if total > MAX_BYTES_PER_CASE {
            let cause = format!(
                "the images of one case take {}, and the limit is {}",
                format_bytes(total),
                format_bytes(MAX_BYTES_PER_CASE)
            );
            return Err(Error::input(cause).fix("use fewer or smaller images, or fewer requests"));
        }
        Ok(())
    }

    /// Returns the data URLs of an entry's images.
    pub fn data_urls(&self, entry: &Entry) -> Vec<String> {
        let mut stream = RandomStream::new(0, &format!("images {}", digest::of_bytes(&entry.to_json_line())), &[]);
        (0..self.settings.count.0).map(|_| self.next_url(&mut stream)).collect()
    }

    fn next_url(&self, stream: &mut RandomStream) -> String {
        if self.file_urls.is_empty() { self.noise_url(stream) } else { stream.choose(&self.file_urls).clone() }
    }

    fn noise_url(&self, stream: &mut RandomStream) -> String {
        let width = self.settings.width.0;
        let height = self.settings.height.0;
        let random_bytes = iter::repeat_with(|| stream.next_u64().to_le_bytes()).flatten();
        let pixels: Vec<u8> = random_bytes.take(RGB_BYTES_PER_PIXEL * (width * height) as usize).collect();

        let mut png = Vec::new();
        // Noise does not compress.
        let encoder = PngEncoder::new_with_quality(&mut png, CompressionType::Uncompressed, FilterType::NoFilter);
        encoder.write_image(&pixels, width, height, ExtendedColorType::Rgb8).expect("the pixels fill the image");
        data_url(ImageFormat::Png, &png)
    }
}

fn has_user_message(entry: &Entry) -> bool {
    match &entry.prompt {
        Prompt::Chat(messages) => messages.iter().any(|message| message.role == "user"),
        Prompt::Text(_) | Prompt::Batch(_) => false,
    }
}

fn data_url(format: ImageFormat, bytes: &[u8]) -> String {
    format!("data:{};base64,{}", format.to_mime_type(), STANDARD.encode(bytes))
}

/// Returns the data URLs of a folder's images, in order of file name. Each is resized, and keeps its format.
fn load_folder(folder: &Path, settings: &Images) -> Result<Vec<String>> {
    let paths = list_image_files(folder)?;
    if paths.is_empty() {
        return Err(Error::input(format!("{} has no PNG or JPEG files", folder.display()))
            .fix("add some, or leave out `images.source` for noise"));
    }
    for path in &paths {
        check_limits(path)?;
    }

    let load = |path: &PathBuf| load_resized(path, settings).map_err(|error| unusable_image(path, &error));
    // Collecting straight into a `Result` would return whichever error a thread met first.
    let results: Vec<Result<String>> = paths.par_iter().map(load).collect();
    results.into_iter().collect()
}

/// Lists a folder's PNG and JPEG files in order of name, without hidden ones.
fn list_image_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |error| Error::reading(folder, &error);
    let mut paths = Vec::new();
    for file in fs::read_dir(folder).map_err(unreadable)? {
        let path = file.map_err(unreadable)?.path();
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_image = matches!(ImageFormat::from_path(&path), Ok(ImageFormat::Png | ImageFormat::Jpeg));
        if is_image && !is_hidden {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Checks the size and the dimensions of an image file, without decoding its pixels.
fn check_limits(path: &Path) -> Result<()> {
    FILE_LIMIT.check_metadata_size(path)?;
    let (width, height) = read_dimensions(path).map_err(|error| unusable_image(path, &error))?;
    if width.max(height) > MAX_SIDE_PIXELS {
        let cause = format!("{} is {width} by {height} pixels, and a side may have {MAX_SIDE_PIXELS}", path.display());
        return Err(Error::input(cause).fix(FILE_LIMIT.fix));
    }
    Ok(())
}

fn read_dimensions(path: &Path) -> ImageResult<(u32, u32)> {
    ImageReader::open(path)?.with_guessed_format()?.into_dimensions()
}

/// Returns the data URL of an image file, resized to the spec's dimensions.
fn load_resized(path: &Path, settings: &Images) -> ImageResult<String> {
    let reader = ImageReader::open(path)?.with_guessed_format()?;
    let format = reader.format().unwrap_or(ImageFormat::Png);
    let resized = reader.decode()?.resize_exact(settings.width.0, settings.height.0, imageops::FilterType::Triangle);

    let mut encoded = Cursor::new(Vec::new());
    DynamicImage::from(resized.into_rgb8()).write_to(&mut encoded, format)?;
    Ok(data_url(format, encoded.get_ref()))
}

fn unusable_image(path: &Path, error: &ImageError) -> Error {
    Error::input(format!("{} is not a usable picture: {error}", path.display()))
        .fix("remove it from the folder, or save it again")
}
