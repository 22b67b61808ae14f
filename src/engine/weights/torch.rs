//! Lists the tensors of a PyTorch checkpoint: a zip archive of a pickled index and raw storages.

use std::{fs::File, io::BufReader, sync::Arc};

use zip::{CompressionMethod, ZipArchive};

use super::{
    DType, Tensor,
    checkpoint::{LONGEST_NAME, MOST_AXES, TensorIndex},
    pickle::{self, ObjectId, PickleObject},
    tensor::Opened,
};
use crate::{
    error::{Error, Result},
    text::printable,
};

const LARGEST_INDEX: u64 = 64 << 20;
const MOST_TENSORS: usize = 100_000;
/// Tensors may share a storage, as tied ones do, but each may be copied. So all together are held to this many times the file.
const MOST_SHARING: u64 = 16;
const SAVE_AGAIN: &str = "save the weights alone, with torch.save(model.state_dict(), path) in PyTorch 1.6 or later";

pub(super) fn is_start(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04")
}

/// Before version 1.6, PyTorch wrote bare pickles.
pub(super) fn refuse_bare_pickle(start: &[u8], file: &Opened) -> Result<()> {
    match start {
        [0x80, 2..=5, ..] => Err(file.damaged("is a bare pickle, not a PyTorch archive").fix(SAVE_AGAIN)),
        _ => Ok(()),
    }
}

fn is_allowed(module: &str, name: &str) -> bool {
    match module {
        "collections" => name == "OrderedDict",
        "torch._utils" => matches!(name, "_rebuild_tensor_v2" | "_rebuild_parameter"),
        "torch" => name.ends_with("Storage"),
        _ => false,
    }
}

struct Archive<'a> {
    file: &'a Arc<Opened>,
    zip: ZipArchive<BufReader<&'a File>>,
    /// The one folder that holds everything, with its slash.
    folder: String,
}

/// A tensor as the index describes it. The offset and the strides count values.
struct TensorView<'a> {
    kind: &'a str,
    storage: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl TensorView<'_> {
    fn width(&self) -> Option<DType> {
        match self.kind {
            "BFloat16Storage" => Some(DType::Bf16),
            "HalfStorage" => Some(DType::F16),
            "FloatStorage" => Some(DType::F32),
            _ => None,
        }
    }

    fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// How many values of the storage lie from its first to its last.
    fn reach(&self) -> usize {
        let axes = self.shape.iter().zip(&self.strides);
        axes.fold(1, |reach, (size, stride)| reach.saturating_add(size.saturating_sub(1).saturating_mul(*stride)))
    }

    /// What reading it takes.
    fn bytes(&self) -> u64 {
        self.width().map_or(0, |width| self.count().max(self.reach()).saturating_mul(width.bytes()) as u64)
    }
}

/// An archive ends with its directory. The library would search all of a file that was cut for one.
fn refuse_cut(file: &Opened) -> Result<()> {
    let mut end = vec![0; file.length.min(1 << 17) as usize];
    file.read(file.length - end.len() as u64, &mut end)?;
    match memchr::memmem::rfind(&end, b"PK\x05\x06") {
        Some(_) => Ok(()),
        None => Err(file.damaged("is truncated or damaged: it lacks the end of its archive")),
    }
}

/// Holds the tensors to the limits before any is read.
fn refuse_excess(objects: &[PickleObject], weights: ObjectId, file: &Opened) -> Result<()> {
    if entries(objects, weights).count() > MOST_TENSORS {
        return Err(file.damaged(format!("has more than {MOST_TENSORS} tensors")).fix(SAVE_AGAIN));
    }
    // One that is larger than the file is refused later, by name.
    let sizes = entries(objects, weights).filter_map(|(_, id)| Some(view(objects, id)?.bytes().min(file.length)));
    if sizes.fold(0, u64::saturating_add) > file.length.saturating_mul(MOST_SHARING) {
        let cause = format!("has tensors that overlap, and add up to more than {MOST_SHARING} times its size");
        return Err(file.damaged(cause).fix("convert it to safetensors"));
    }
    Ok(())
}

pub(super) fn list(file: &Arc<Opened>) -> Result<TensorIndex> {
    refuse_cut(file)?;
    let zip = ZipArchive::new(BufReader::new(&file.file))
        .map_err(|error| file.damaged(format!("is truncated or damaged ({error})")))?;
    let folder = zip.file_names().flatten().find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
    let folder = folder.ok_or_else(|| file.damaged("is an archive, but not of PyTorch weights").fix(SAVE_AGAIN))?;
    let mut archive = Archive { file, zip, folder };
    if archive.small("byteorder").is_ok_and(|order| order != b"little") {
        return Err(file.damaged("is big-endian").fix("convert it to safetensors"));
    }
    let index = archive.small("data.pkl")?;
    let (objects, whole) = pickle::read(&index, is_allowed).map_err(|cause| file.damaged(cause).fix(SAVE_AGAIN))?;
    // Trainers put the weights beside their own state.
    let inner = entries(&objects, whole).find(|(key, _)| matches!(*key, "state_dict" | "module" | "model"));
    let weights = inner.map_or(whole, |(_, id)| id);
    refuse_excess(&objects, weights, file)?;
    let mut listing = TensorIndex::new();
    for (name, id) in entries(&objects, weights) {
        let wrong = |cause: &str| file.damaged(format!("has an entry {} that {cause}", printable(name)));
        let view = view(&objects, id).ok_or_else(|| wrong("is not a tensor").fix(SAVE_AGAIN))?;
        let Some(width) = view.width() else {
            listing.insert(name.into(), Err(printable(view.kind.trim_end_matches("Storage"))));
            continue;
        };
        let tensor = archive.tensor(view, width)?.ok_or_else(|| wrong("reaches outside its storage"))?;
        listing.insert(name.trim_start_matches("_forward_module.").into(), Ok(tensor));
    }
    Ok(listing)
}

fn entries<'a>(objects: &'a [PickleObject], dictionary: ObjectId) -> impl Iterator<Item = (&'a str, ObjectId)> {
    let items = if let PickleObject::Dictionary(items) = &objects[dictionary] { &items[..] } else { &[] };
    items.as_chunks().0.iter().filter_map(|&[key, value]| Some((text(objects, key)?, value)))
}

fn text<'a>(objects: &'a [PickleObject], id: ObjectId) -> Option<&'a str> {
    let (PickleObject::Text(text) | PickleObject::Global(text)) = objects[id] else { return None };
    Some(text).filter(|text| text.len() <= LONGEST_NAME)
}

fn view<'a>(objects: &'a [PickleObject], id: ObjectId) -> Option<TensorView<'a>> {
    let items = |id: ObjectId| if let PickleObject::Sequence(items) = &objects[id] { Some(&items[..]) } else { None };
    let number = |id: ObjectId| {
        if let PickleObject::Integer(number) = objects[id] { usize::try_from(number).ok() } else { None }
    };
    let axes = |id: ObjectId| {
        items(id).filter(|axes| axes.len() <= MOST_AXES)?.iter().map(|&id| number(id)).collect::<Option<_>>()
    };
    let call = |id: ObjectId, name: &str| match objects[id] {
        PickleObject::Call { callee, arguments } if objects[callee] == PickleObject::Global(name) => items(arguments),
        _ => None,
    };
    let id = call(id, "_rebuild_parameter").and_then(|arguments| arguments.first().copied()).unwrap_or(id);
    let &[storage, offset, shape, strides, ..] = call(id, "_rebuild_tensor_v2")? else { return None };
    let PickleObject::Outside(storage) = objects[storage] else { return None };
    let &[_, kind, storage, ..] = items(storage)? else { return None };
    let (kind, storage) = (text(objects, kind)?, text(objects, storage)?);
    Some(TensorView { kind, storage, offset: number(offset)?, shape: axes(shape)?, strides: axes(strides)? })
        .filter(|view| view.shape.len() == view.strides.len())
}

impl Archive<'_> {
    /// The start and the length of a member.
    fn locate(&mut self, name: &str) -> Result<(u64, u64)> {
        let file = self.file;
        let lacks = || file.damaged(format!("is truncated or damaged: it lacks {}", printable(name)));
        let index = self.zip.index_for_name(&format!("{}{name}", self.folder)).ok_or_else(lacks)?;
        let member = self.zip.by_index_raw(index).map_err(|_| lacks())?;
        if member.compression() != CompressionMethod::Stored {
            return Err(Error::input(format!("{} is compressed", file.path.display())).fix(SAVE_AGAIN));
        }
        let start = member.data_start().filter(|start| start.saturating_add(member.size()) <= file.length);
        Ok((start.ok_or_else(lacks)?, member.size()))
    }

    fn small(&mut self, name: &str) -> Result<Vec<u8>> {
        let (start, length) = self.locate(name)?;
        if length > LARGEST_INDEX {
            return Err(self.file.damaged(format!("has a {name} of over {} MiB", LARGEST_INDEX >> 20)).fix(SAVE_AGAIN));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read(start, &mut bytes)?;
        Ok(bytes)
    }

    /// `None` if the view does not lie within its storage.
    fn tensor(&mut self, view: TensorView, width: DType) -> Result<Option<Tensor>> {
        let (count, reach) = (view.count(), view.reach());
        let TensorView { storage, offset, shape, strides, .. } = view;
        let (start, length) = self.locate(&format!("data/{storage}"))?;
        let axes = || shape.iter().zip(&strides).rev();
        if count == 0 || offset.saturating_add(reach.max(count)) > length as usize / width.bytes() {
            return Ok(None);
        }
        let stored = |shape| Tensor::in_file(self.file.clone(), start + (offset * width.bytes()) as u64, width, shape);
        if axes().try_fold(1, |step, (&size, &stride)| (size == 1 || stride == step).then_some(step * size)).is_some() {
            return Ok(Some(stored(shape)));
        }
        let values = stored(vec![reach]).values()?;
        let place = |at| axes().fold((0, at), |(place, at), (size, stride)| (place + at % size * stride, at / size)).0;
        let gathered: Vec<f32> = (0..count).map(|at: usize| values[place(at)]).collect();
        Ok(Some(Tensor::of(&gathered, width, shape)))
    }
}
