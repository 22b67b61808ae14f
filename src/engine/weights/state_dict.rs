//! Finds the tensors in the pickled state dict of a PyTorch checkpoint.

use super::{
    DType,
    index::{MAX_AXES, MAX_NAME_BYTES},
    pickle::{self, ObjectId, Pickle, PickleObject, PickleResult},
};

/// Trainers put the weights under one of these keys, next to their own state.
const WEIGHTS_KEYS: [&str; 3] = ["state_dict", "module", "model"];

/// The pickled dictionary that maps names to tensors.
pub(super) struct StateDict<'a> {
    objects: Vec<PickleObject<'a>>,
    weights: ObjectId,
}

impl<'a> StateDict<'a> {
    pub fn parse(bytes: &'a [u8]) -> PickleResult<Self> {
        let Pickle { objects, root } = pickle::parse(bytes, is_allowed_global)?;
        let mut state_dict = Self { objects, weights: root };
        let nested = state_dict.entries().find(|(key, _)| WEIGHTS_KEYS.contains(key));
        if let Some((_, weights)) = nested {
            state_dict.weights = weights;
        }
        Ok(state_dict)
    }

    /// Returns the name and the value of each entry that has a valid name.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, ObjectId)> {
        let items = match &self.objects[self.weights] {
            PickleObject::Dictionary(items) => items.as_slice(),
            _ => &[],
        };
        items.as_chunks().0.iter().filter_map(|&[key, value]| Some((self.name(key)?, value)))
    }

    /// Interprets a value as a tensor or a parameter. Returns `None` if it is anything else.
    pub fn tensor_view(&self, value: ObjectId) -> Option<TensorView<'a>> {
        let tensor = match self.call_arguments(value, "_rebuild_parameter") {
            Some(&[data, ..]) => data,
            _ => value,
        };
        let &[storage, offset, shape, strides, ..] = self.call_arguments(tensor, "_rebuild_tensor_v2")? else {
            return None;
        };
        let PickleObject::PersistentId(storage) = self.objects[storage] else { return None };
        let &[_, storage_class, storage_key, ..] = self.sequence(storage)? else { return None };
        let view = TensorView {
            storage_class: self.name(storage_class)?,
            storage_key: self.name(storage_key)?,
            offset: self.unsigned(offset)?,
            shape: self.per_axis(shape)?,
            strides: self.per_axis(strides)?,
        };
        (view.shape.len() == view.strides.len()).then_some(view)
    }

    fn name(&self, id: ObjectId) -> Option<&'a str> {
        match self.objects[id] {
            PickleObject::String(name) | PickleObject::Global(name) if name.len() <= MAX_NAME_BYTES => Some(name),
            _ => None,
        }
    }

    fn sequence(&self, id: ObjectId) -> Option<&[ObjectId]> {
        match &self.objects[id] {
            PickleObject::Sequence(items) => Some(items),
            _ => None,
        }
    }

    fn unsigned(&self, id: ObjectId) -> Option<usize> {
        match self.objects[id] {
            PickleObject::Integer(number) => usize::try_from(number).ok(),
            _ => None,
        }
    }

    /// Reads a sequence that has one number for each axis of a tensor.
    fn per_axis(&self, id: ObjectId) -> Option<Vec<usize>> {
        let items = self.sequence(id).filter(|items| items.len() <= MAX_AXES)?;
        items.iter().map(|&item| self.unsigned(item)).collect()
    }

    /// Returns the arguments if the object is a call to `function`.
    fn call_arguments(&self, id: ObjectId, function: &str) -> Option<&[ObjectId]> {
        match self.objects[id] {
            PickleObject::Call { callee, arguments } if self.objects[callee] == PickleObject::Global(function) => {
                self.sequence(arguments)
            }
            _ => None,
        }
    }
}

fn is_allowed_global(module: &str, name: &str) -> bool {
    match module {
        "collections" => name == "OrderedDict",
        "torch._utils" => matches!(name, "_rebuild_tensor_v2" | "_rebuild_parameter"),
        "torch" => name.ends_with("Storage"),
        _ => false,
    }
}

/// A tensor as a strided view of a storage. The offset and the strides count elements.
pub(super) struct TensorView<'a> {
    /// The class, such as `FloatStorage`, gives the element type.
    pub storage_class: &'a str,
    /// The key names the storage's file in the archive.
    pub storage_key: &'a str,
    pub offset: usize,
    pub shape: Vec<usize>,
    strides: Vec<usize>,
}

impl TensorView<'_> {
    pub fn dtype(&self) -> Option<DType> {
        match self.storage_class {
            "BFloat16Storage" => Some(DType::Bf16),
            "HalfStorage" => Some(DType::F16),
            "FloatStorage" => Some(DType::F32),
            _ => None,
        }
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Returns the number of storage elements from the view's first element to its last.
    pub fn storage_span(&self) -> usize {
        let mut span: usize = 1;
        for (size, &stride) in self.shape.iter().zip(&self.strides) {
            span = span.saturating_add(size.saturating_sub(1).saturating_mul(stride));
        }
        span
    }

    /// Returns the memory that reading the tensor takes, which is zero for an unsupported type.
    pub fn bytes_to_read(&self) -> u64 {
        let Some(dtype) = self.dtype() else { return 0 };
        self.element_count().max(self.storage_span()).saturating_mul(dtype.bytes()) as u64
    }

    pub fn is_contiguous(&self) -> bool {
        let mut contiguous_stride = 1;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if size != 1 && stride != contiguous_stride {
                return false;
            }
            contiguous_stride *= size;
        }
        true
    }

    /// Converts an element's row-major index to its position in the storage, relative to the offset.
    pub fn storage_index(&self, mut index: usize) -> usize {
        let mut position = 0;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            position += index % size * stride;
            index /= size;
        }
        position
    }
}
