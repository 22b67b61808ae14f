//! Merges LoRA adapters into a checkpoint. It reads the formats of PEFT, Ai00 and the RWKV trainers.

use std::sync::Arc;

use super::{Checkpoint, StoredType, matrix::LoraDelta, peft_config::PeftConfig};
use crate::{
    assets::{Location, ModelFolder, OpenedLocation},
    error::{Error, Result},
    progress::Progress,
};

const PEFT_CONFIG_FILE: &str = "adapter_config.json";
const PEFT_SAFETENSORS_FILE: &str = "adapter_model.safetensors";
const PEFT_PYTORCH_FILE: &str = "adapter_model.bin";

/// The way in which one format names and stores the factors `A` and `B`.
struct FactorFormat {
    a_suffix: &'static str,
    b_suffix: &'static str,
    layout: FactorLayout,
}

enum FactorLayout {
    /// The delta is `B·A`.
    Standard,
    /// The delta is `B·Aᵀ`.
    TransposedA,
    /// The delta is `(B·A)ᵀ`.
    TransposedProduct,
}

const FACTOR_FORMATS: &[FactorFormat] = &[
    FactorFormat { a_suffix: ".lora.0", b_suffix: ".lora.1", layout: FactorLayout::TransposedA },
    FactorFormat { a_suffix: ".lora_A.weight", b_suffix: ".lora_B.weight", layout: FactorLayout::Standard },
    FactorFormat {
        a_suffix: ".lora_A.default.weight",
        b_suffix: ".lora_B.default.weight",
        layout: FactorLayout::Standard,
    },
    FactorFormat { a_suffix: ".lora_A", b_suffix: ".lora_B", layout: FactorLayout::Standard },
    FactorFormat {
        a_suffix: ".lora_embedding_A",
        b_suffix: ".lora_embedding_B",
        layout: FactorLayout::TransposedProduct,
    },
];

/// The name of an `A` or `B` tensor, split into the module that it adapts and the format of its suffix.
struct FactorName<'a> {
    module: &'a str,
    format: &'static FactorFormat,
}

impl<'a> FactorName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (module, suffix) = name.split_at(name.rfind(".lora")?);
        let format = FACTOR_FORMATS.iter().find(|format| suffix == format.a_suffix || suffix == format.b_suffix)?;
        Some(Self { module, format })
    }
}

/// The model's tensor that a tensor of the adapter changes.
struct TargetTensor<'a> {
    name: &'a str,
    shape: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct LoraAdapter {
    pub checkpoint: Checkpoint,
    pub alpha: f32,
    use_rslora: bool,
}

impl LoraAdapter {
    /// Opens a PEFT folder, a hub id or a single file. `alpha` overrides the adapter's own `lora_alpha`.
    pub fn open(location: &str, alpha: Option<f32>, progress: &dyn Progress) -> Result<Self> {
        let OpenedLocation { folder, file_name, .. } = Location::open(location, progress)?;
        let file_name = match file_name {
            Some(file_name) => file_name,
            None => peft_weights_file(&folder, progress)?.into(),
        };
        let mut checkpoint = Checkpoint::open(location.into(), &[folder.require_file(&file_name, None, progress)?])?;
        checkpoint.mismatch_fix = "use an adapter that was trained on this model";
        let is_peft = file_name.starts_with("adapter_model.");
        let config = if is_peft {
            PeftConfig::read(&folder.require_file(PEFT_CONFIG_FILE, None, progress)?)?
        } else {
            PeftConfig::default()
        };
        Ok(Self { checkpoint, alpha: alpha.or(config.lora_alpha).unwrap_or(1.0), use_rslora: config.use_rslora })
    }

    /// Applies the adapter to a model. Every tensor of the adapter must match a tensor of the model.
    pub fn merge_into(&self, model: &mut Checkpoint) -> Result<()> {
        let adapter = &self.checkpoint;
        if adapter.names().next().is_none() {
            return Err(Error::input(format!("{} has no tensors", adapter.name)).fix(adapter.mismatch_fix));
        }
        for name in adapter.names() {
            let factor = FactorName::parse(name);
            let target_name = match &factor {
                Some(factor) => format!("{}.weight", factor.module),
                None => name.replace(".base_layer.", "."),
            };
            let target_name = target_name.trim_start_matches("base_model.model.");
            if !model.has_tensor(target_name) {
                return Err(adapter.tensor_error(name, "matches no tensor of the model"));
            }
            let target = TargetTensor { name: target_name, shape: model.tensor(target_name)?.shape.clone() };
            match factor {
                Some(factor) => self.add_delta(name, &factor, &target, model)?,
                None => self.replace_tensor(name, &target, model)?,
            }
        }
        Ok(())
    }

    /// Adds the product of a pair of factors to the model, if `name` is the pair's `A`.
    fn add_delta(&self, name: &str, factor: &FactorName, target: &TargetTensor, model: &mut Checkpoint) -> Result<()> {
        let FactorName { module, format } = factor;
        let a = self.checkpoint.tensor(&format!("{module}{}", format.a_suffix))?;
        let b = self.checkpoint.tensor(&format!("{module}{}", format.b_suffix))?;
        // A pair comes here once under each of its names. For `B`, it is enough that both factors exist.
        if !name.ends_with(format.a_suffix) {
            return Ok(());
        }
        if let StoredType::Block(block_type) = model.tensor(target.name)?.stored_type {
            let cause = format!("is {}, and an adapter cannot be blended into quantized weights", block_type.name);
            return Err(model
                .tensor_error(target.name, cause)
                .fix("use the model in F16 or BF16, with `quant` to quantize it after blending"));
        }
        let (down, up) = match format.layout {
            FactorLayout::Standard => (a.clone(), b.clone()),
            FactorLayout::TransposedA => (a.transposed()?, b.clone()),
            FactorLayout::TransposedProduct => (b.transposed()?, a.transposed()?),
        };
        let rank = match (&up.shape[..], &down.shape[..]) {
            (&[rows, rank], &[down_rank, columns]) if rank == down_rank && target.shape == [rows, columns] => rank,
            (up_shape, down_shape) => {
                let found = format!("has the wrong shape: B·A is {up_shape:?} by {down_shape:?}");
                return Err(self.shape_error(name, &found, target));
            }
        };
        let divisor = if self.use_rslora { (rank as f32).sqrt() } else { rank as f32 };
        let scale = self.alpha / divisor;
        let delta = LoraDelta { up: up.values()?.iter().map(|value| value * scale).collect(), down: down.values()? };
        model.lora_deltas.entry(target.name.into()).or_default().push(Arc::new(delta));
        Ok(())
    }

    /// Replaces the model's tensor by one that is not low-rank and so was trained in full.
    fn replace_tensor(&self, name: &str, target: &TargetTensor, model: &mut Checkpoint) -> Result<()> {
        let replacement = self.checkpoint.tensor(name)?;
        if !replacement.has_shape(&target.shape) {
            return Err(self.shape_error(name, &format!("has shape {:?}", replacement.shape), target));
        }
        if self.alpha == 0.0 {
            return Ok(());
        }
        let is_first_replacement = model.replaced_by_adapter.insert(target.name.into());
        if !is_first_replacement {
            let error = self.checkpoint.tensor_error(name, "is replaced whole by another adapter too");
            return Err(error.fix("use only one of the two"));
        }
        model.insert(target.name, replacement.clone());
        Ok(())
    }

    fn shape_error(&self, name: &str, found: &str, target: &TargetTensor) -> Error {
        self.checkpoint.tensor_error(name, format!("{found}, but the model's {} is {:?}", target.name, target.shape))
    }
}

/// Returns the name of the safetensors file, unless the folder has only the PyTorch file.
fn peft_weights_file(folder: &ModelFolder, progress: &dyn Progress) -> Result<&'static str> {
    let has_only_pytorch = folder.find_file(PEFT_SAFETENSORS_FILE, progress)?.is_none()
        && folder.find_file(PEFT_PYTORCH_FILE, progress)?.is_some();
    Ok(if has_only_pytorch { PEFT_PYTORCH_FILE } else { PEFT_SAFETENSORS_FILE })
}
