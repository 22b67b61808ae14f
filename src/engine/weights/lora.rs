//! LoRA adapters, in PEFT's, Ai00's and RWKV trainers' formats, as changes to a checkpoint.

use std::{path::Path, sync::Arc};

use serde_json::{Map, Value};

use super::{Checkpoint, Tensor, checkpoint::is_same_shape, matrix::Update};
use crate::{
    assets::Location,
    error::{Error, Result},
    progress::Progress,
    text::{excerpt, file, printable},
};

const CONFIG: &str = "adapter_config.json";

/// PEFT's options that make an adapter more than `W += scale · B·A`, whenever they are set.
const NOT_IMPLEMENTED: &[&str] = &[
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "fan_in_fan_out",
    "lora_bias",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "trainable_token_indices",
    "target_parameters",
    "loftq_config",
    "arrow_config",
    "corda_config",
    "kasa_config",
    "monteclora_config",
    "velora_config",
];

/// How each format ends the names of A and B.
const ENDINGS: &[(&str, &str)] = &[
    (".lora.0", ".lora.1"),
    (".lora_A.weight", ".lora_B.weight"),
    (".lora_A.default.weight", ".lora_B.default.weight"),
    (".lora_A", ".lora_B"),
    (".lora_embedding_A", ".lora_embedding_B"),
];

#[derive(Clone)]
pub(crate) struct LoraAdapter {
    pub tensors: Checkpoint,
    pub alpha: f32,
    /// Divides by the rank's square root instead.
    is_rank_stabilized: bool,
}

impl LoraAdapter {
    /// Opens a PEFT folder or hub id, or a file.
    pub fn open(location: &str, alpha: Option<f32>, progress: &dyn Progress) -> Result<Self> {
        let (folder, named) = Location::open(location, progress)?;
        let is_peft = named.as_ref().is_none_or(|name| name.starts_with("adapter_model."));
        let name = match named {
            Some(name) => name,
            None if folder.optional("adapter_model.safetensors", progress)?.is_none()
                && folder.optional("adapter_model.bin", progress)?.is_some() =>
            {
                "adapter_model.bin".into()
            }
            None => "adapter_model.safetensors".into(),
        };
        let mut tensors = Checkpoint::open(location.into(), &[folder.require(&name, None, progress)?])?;
        tensors.advice = "use an adapter that was trained on this model";
        let config = match is_peft {
            true => read_config(&folder.require(CONFIG, None, progress)?)?,
            false => Value::Null,
        };
        Ok(Self {
            tensors,
            alpha: alpha.or(config["lora_alpha"].as_f64().map(|alpha| alpha as f32)).unwrap_or(1.0),
            is_rank_stabilized: config["use_rslora"] == true,
        })
    }

    /// Every tensor of the adapter must find its place. One that is not low-rank was trained whole, and replaces the model's.
    pub fn blend(&self, model: &mut Checkpoint) -> Result<()> {
        let own = &self.tensors;
        if own.names().next().is_none() {
            return Err(Error::input(format!("{} has no tensors", own.name)).fix(own.advice));
        }
        for name in own.names() {
            let pair = |ending: &str| ENDINGS.iter().find(|(a, b)| ending == *a || ending == *b);
            let split =
                name.rfind(".lora").map(|at| name.split_at(at)).and_then(|(stem, end)| Some((stem, pair(end)?)));
            let target = split.map_or(name.replace(".base_layer.", "."), |(stem, _)| format!("{stem}.weight"));
            let target = target.trim_start_matches("base_model.model.");
            if !model.root().has(target) {
                return Err(own.wrong(name, "matches no tensor of the model"));
            }
            let shape = model.tensor(target)?.shape.clone();
            let misfit = |found: String| own.wrong(name, format!("{found}, but the model's {target} is {shape:?}"));
            let Some((stem, (a, b))) = split else {
                let whole = own.tensor(name)?;
                if !is_same_shape(&whole.shape, &shape) {
                    return Err(misfit(format!("has shape {:?}", whole.shape)));
                }
                if self.alpha != 0.0 {
                    if !model.replaced.insert(target.into()) {
                        return Err(own
                            .wrong(name, "is replaced whole by another adapter too")
                            .fix("use only one of the two"));
                    }
                    model.set(target, whole.clone());
                }
                continue;
            };
            let (down, up) = (own.tensor(&format!("{stem}{a}"))?, own.tensor(&format!("{stem}{b}"))?);
            if name.ends_with(a) {
                let (down, up) = match *a {
                    ".lora.0" => (down.transposed()?, up.clone()),
                    ".lora_embedding_A" => (up.transposed()?, down.transposed()?),
                    _ => (down.clone(), up.clone()),
                };
                match (&up.shape[..], &down.shape[..]) {
                    (&[rows, rank], &[same, columns]) if rank == same && shape == [rows, columns] => {
                        model.updates.entry(target.into()).or_default().push(self.update(&up, &down, rank)?);
                    }
                    (up, down) => return Err(misfit(format!("has the wrong shape: B·A is {up:?} by {down:?}"))),
                }
            }
        }
        Ok(())
    }

    fn update(&self, up: &Tensor, down: &Tensor, rank: usize) -> Result<Arc<Update>> {
        let scale = self.alpha / if self.is_rank_stabilized { (rank as f32).sqrt() } else { rank as f32 };
        Ok(Arc::new(Update { up: up.values()?.iter().map(|value| value * scale).collect(), down: down.values()? }))
    }
}

fn read_config(path: &Path) -> Result<Value> {
    let config: Map<String, Value> = file::read_json(path)?;
    let is_refused = |key: &str, value: &Value| match (key, value) {
        (_, Value::Null | Value::Bool(false)) => false,
        (_, Value::Object(entries)) if entries.is_empty() => false,
        ("peft_type", _) => value != "LORA",
        ("lora_alpha", _) => !value.is_number(),
        // The other initializations change the base model's own weights.
        ("init_lora_weights", Value::String(name)) => !matches!(&**name, "gaussian" | "eva" | "orthogonal"),
        _ => NOT_IMPLEMENTED.contains(&key),
    };
    match config.iter().find(|(key, value)| is_refused(key, value)) {
        Some((key, value)) => {
            let value = printable(&excerpt(&value.to_string(), 80));
            Err(Error::input(format!("{}: {key} = {value} is not supported", path.display()))
                .fix("merge the adapter into the model with PEFT's merge_and_unload, and load the result"))
        }
        None => Ok(config.into()),
    }
}
