//! Copies a fixture's config and tensors, so that a test can change them before it loads the model.

use std::{collections::BTreeMap, fs};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::Value;

use super::support::load;
use crate::{
    engine::{Engine, weights::DType},
    testing,
    text::file,
};

#[derive(Clone)]
pub(super) struct TensorCopy {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

#[derive(Clone)]
pub(super) struct ModelCopy {
    pub config: Value,
    pub tensors: BTreeMap<String, TensorCopy>,
    folder: std::rc::Rc<tempfile::TempDir>,
}

impl ModelCopy {
    /// Reads a fixture that has one file of bfloat16 tensors.
    pub fn of(fixture: &str) -> Self {
        let source = testing::fixture(fixture);
        let bytes = fs::read(format!("{source}/model.safetensors")).unwrap();
        let mut tensors = BTreeMap::new();
        for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
            let mut values = vec![0.0; view.shape().iter().product()];
            DType::Bf16.decode(view.data(), &mut values);
            tensors.insert(name, TensorCopy { shape: view.shape().into(), values });
        }
        let config = file::read_json(format!("{source}/config.json").as_ref()).unwrap();
        Self { config, tensors, folder: tempfile::tempdir().unwrap().into() }
    }

    /// Replaces some tensors by one that has their values in turn.
    pub fn concatenate(&mut self, parts: &[String], name: &str, shape: &[usize]) {
        let values = parts.iter().flat_map(|part| self.tensors.remove(part).unwrap().values).collect();
        self.tensors.insert(name.into(), TensorCopy { shape: shape.into(), values });
    }

    /// Writes the model in F32 and loads it with the byte tokenizer. The engine must be dropped before this copy is.
    pub fn load(&self, settings: &[&str]) -> Engine {
        let folder = tempfile::tempdir_in(self.folder.path()).unwrap().keep();
        fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
        let views = self.tensors.iter().map(|(name, TensorCopy { shape, values })| {
            (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
        });
        safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
        load(folder.to_str().unwrap(), &[&["tokenizer_path=bytes"], settings].concat())
    }
}
