//! The images of each request, as data URLs. They follow from the entry's bytes, so a replay gets the same ones.

use std::{fs, io::Cursor, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use image::{
    DynamicImage, ExtendedColorType, ImageEncoder, ImageFormat, ImageReader,
    codecs::png::{CompressionType, FilterType, PngEncoder},
    imageops,
};
use rayon::prelude::*;

use super::Entry;
use crate::{
    digest,
    error::{Error, Result},
    progress::bytes,
    random::RandomStream,
    request::Prompt,
    spec::Images,
    text::file::Limit,
};

/// The most image data in the request bodies of one case, which are all in memory.
const MAX_BYTES: u64 = 8 << 30;
const FILE: Limit = Limit { bytes: 128 << 20, of: "a picture", fix: "remove it from the folder, or scale it down" };
/// Of a picture in a folder. Its file's size says nothing of the room that its pixels take.
const LONGEST_SIDE: u32 = 16_384;

pub(crate) struct ImagePool {
    settings: Images,
    /// Without pictures, each image is noise of its own.
    pictures: Vec<String>,
    /// Of every entry's images, in order.
    pub sha256: String,
}

impl ImagePool {
    /// `at_once` is the most entries that one case sends.
    pub fn new(settings: &Images, entries: &[Entry], at_once: usize) -> Result<Self> {
        let has_user = |entry: &&Entry| matches!(&entry.prompt, Prompt::Chat(messages) if messages.iter().any(|message| message.role == "user"));
        if let Some(entry) = entries.iter().find(|entry| !has_user(entry)) {
            return Err(Error::input(format!("{} has no user's message to attach `images` to", entry.label()))
                .fix("remove `images`, or replay a file of `messages`"));
        }
        let pictures =
            settings.source.as_ref().map(|source| pictures(&source.path, settings)).transpose()?.unwrap_or_default();
        let each = pictures
            .iter()
            .map(|url| url.len() as u64)
            .max()
            .unwrap_or(4 * u64::from(settings.width.0 * settings.height.0));
        let total = each.saturating_mul(settings.count.0.into()).saturating_mul(at_once as u64);
        if total > MAX_BYTES {
            return Err(Error::input(format!(
                "the images of one case take {}, and the limit is {}",
                bytes(total),
                bytes(MAX_BYTES)
            ))
            .fix("use fewer or smaller images, or fewer requests"));
        }
        let mut gallery = Self { settings: settings.clone(), pictures, sha256: String::new() };
        let digests: String =
            entries.par_iter().map(|entry| digest::of_bytes(gallery.urls(entry).concat().as_bytes())).collect();
        gallery.sha256 = digest::of_bytes(digests.as_bytes());
        Ok(gallery)
    }

    pub fn urls(&self, entry: &Entry) -> Vec<String> {
        let mut stream = RandomStream::new(0, &format!("images {}", digest::of_bytes(&entry.line())), &[]);
        let image =
            |_| if self.pictures.is_empty() { self.noise(&mut stream) } else { stream.pick(&self.pictures).clone() };
        (0..self.settings.count.0).map(image).collect()
    }

    fn noise(&self, stream: &mut RandomStream) -> String {
        let (width, height) = (self.settings.width.0, self.settings.height.0);
        let pixels: Vec<u8> = std::iter::repeat_with(|| stream.next_u64().to_le_bytes())
            .flatten()
            .take(3 * (width * height) as usize)
            .collect();
        let mut png = Vec::new();
        // Noise does not compress.
        let encoder = PngEncoder::new_with_quality(&mut png, CompressionType::Uncompressed, FilterType::NoFilter);
        encoder.write_image(&pixels, width, height, ExtendedColorType::Rgb8).expect("the pixels fill the image");
        data_url(ImageFormat::Png, &png)
    }
}

fn data_url(format: ImageFormat, bytes: &[u8]) -> String {
    format!("data:{};base64,{}", format.to_mime_type(), STANDARD.encode(bytes))
}

/// The folder's pictures in order of name, resized, each in its own format.
fn pictures(folder: &Path, settings: &Images) -> Result<Vec<String>> {
    let listed =
        fs::read_dir(folder).and_then(|files| files.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>());
    let mut paths = listed.map_err(|error| Error::reading(folder, &error))?;
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| {
        !is_hidden(path) && matches!(ImageFormat::from_path(path), Ok(ImageFormat::Png | ImageFormat::Jpeg))
    });
    paths.sort();
    if paths.is_empty() {
        return Err(Error::input(format!("{} has no PNG or JPEG files", folder.display()))
            .fix("add some, or leave out `images.source` for noise"));
    }
    let convert = |path: &Path| -> image::ImageResult<String> {
        let reader = ImageReader::open(path)?.with_guessed_format()?;
        let format = reader.format().unwrap_or(ImageFormat::Png);
        let resized =
            reader.decode()?.resize_exact(settings.width.0, settings.height.0, imageops::FilterType::Triangle);
        let mut bytes = Cursor::new(Vec::new());
        DynamicImage::from(resized.into_rgb8()).write_to(&mut bytes, format)?;
        Ok(data_url(format, bytes.get_ref()))
    };
    let unusable = |path: &Path, error| {
        Error::input(format!("{} is not a usable picture: {error}", path.display()))
            .fix("remove it from the folder, or save it again")
    };
    for path in &paths {
        FILE.check_stated(path)?;
        let measure = || ImageReader::open(path)?.with_guessed_format()?.into_dimensions();
        let (width, height) = measure().map_err(|error| unusable(path, error))?;
        if width.max(height) > LONGEST_SIDE {
            let cause = format!("{} is {width} by {height} pixels, and a side may have {LONGEST_SIDE}", path.display());
            return Err(Error::input(cause).fix(FILE.fix));
        }
    }
    paths
        .par_iter()
        .map(|path| convert(path).map_err(|error| unusable(path, error)))
        .collect::<Vec<_>>()
        .into_iter()
        .collect()
}
