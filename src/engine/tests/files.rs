//! Tests the loading of models, adapters and states that do not fit together, and of damaged files.

use std::fs;

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tempfile::TempDir;

use super::support::{assert_agree, config, generate, load, load_tiny, logprobs_request, rwkv_fixture};
use crate::{
    engine::{Engine, Model},
    error::ErrorKind,
    testing,
};

const K_PROJ_A: &str = "model.layers.0.self_attn.k_proj.lora_A.weight";
const K_PROJ_B: &str = "model.layers.0.self_attn.k_proj.lora_B.weight";
/// These factors have rank 4, and fit the key projection of the tiny Qwen2.
pub(super) const VALID_FACTORS: [(&str, [usize; 2]); 2] = [(K_PROJ_A, [4, 96]), (K_PROJ_B, [32, 4])];

#[track_caller]
pub(super) fn assert_load_fails(model: &str, extra_settings: &[&str], expected_message: &str) {
    let settings = [&["adapter=cpu", "tokenizer_path=bytes"], extra_settings].concat();
    let error = Engine::load(&config(model, &settings), &()).err().expect("it loaded");
    assert!(error.kind() == ErrorKind::Input, "{error}");
    assert!(error.to_string().contains(expected_message), "{error}");
}

pub(super) fn lora_setting(path: &str) -> String {
    format!("lora=[{{path: {path}}}]")
}

/// A temporary PEFT folder for the tiny transformers.
pub(super) struct PeftAdapter {
    folder: TempDir,
}

impl PeftAdapter {
    /// Writes an adapter whose tensors have these names and shapes.
    pub fn new(adapter_config: &str, tensors: &[(&str, [usize; 2])]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let values: Vec<f32> = (0..2000).map(|index| (index as f32).sin() / 8.0).collect();
        let views = tensors.iter().map(|&(name, [rows, columns])| {
            let bytes = bytemuck::cast_slice(&values[..rows * columns]);
            (format!("base_model.model.{name}"), TensorView::new(Dtype::F32, vec![rows, columns], bytes).unwrap())
        });
        safetensors::serialize_to_file(views, None, &folder.path().join("adapter_model.safetensors")).unwrap();
        fs::write(folder.path().join("adapter_config.json"), adapter_config).unwrap();
        Self { folder }
    }

    pub fn path(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }
}

#[test]
fn an_adapter_that_does_not_fit_or_is_not_plain_lora_is_rejected() {
    let qwen2 = testing::fixture("tiny/qwen2");
    let [valid_a, valid_b] = VALID_FACTORS;
    let in_missing_layer = ("model.layers.9.mlp.up_proj.lora_A.weight", [4, 96]);
    for (adapter_config, tensors, expected_message) in [
        ("{}", &[valid_a, (K_PROJ_B, [96, 4])][..], "wrong shape"),
        ("{}", &[valid_a, (K_PROJ_B, [32, 2])], "wrong shape"),
        ("{}", &[valid_a], "lack tensor"),
        ("{}", &[valid_a, valid_b, in_missing_layer], "matches no tensor"),
        ("{}", &[], "no tensors"),
        (r#"{"use_dora": true}"#, &VALID_FACTORS, "use_dora"),
        (r#"{"init_lora_weights": "pissa"}"#, &VALID_FACTORS, "pissa"),
    ] {
        let adapter = PeftAdapter::new(adapter_config, tensors);
        assert_load_fails(&qwen2, &[&lora_setting(adapter.path())], expected_message);
    }

    let rwkv_lora = lora_setting(&rwkv_fixture("lora"));
    assert_load_fails(&qwen2, &[&rwkv_lora], "matches no tensor");
    let transformer_lora = lora_setting(&testing::fixture("smollm2/lora"));
    assert_load_fails(&rwkv_fixture("st"), &[&transformer_lora], "matches no tensor");
}

#[test]
fn an_adapter_is_scaled_by_its_config_and_survives_quantizing() {
    let head_factors = [("lm_head.lora_A.weight", [4, 96]), ("lm_head.lora_B.weight", [256, 4])];
    let generate_with = |adapter_config: &str, quant: &str| {
        let adapter = PeftAdapter::new(adapter_config, &[VALID_FACTORS, head_factors].concat());
        let engine = load_tiny("qwen2", &["adapter=cpu", &lora_setting(adapter.path()), quant]);
        generate(&engine, [logprobs_request(vec![5, 6, 7], 1)]).remove(0)
    };
    let baseline = generate_with(r#"{"lora_alpha": 64}"#, "quant=0");

    // At rank 4, rsLoRA's scale of 32 / √4 equals the baseline's 64 / 4.
    let rank_stabilized = generate_with(r#"{"lora_alpha": 32, "use_rslora": true}"#, "quant=0");
    assert_agree(&baseline, &rank_stabilized, 0.0);

    let quantized = generate_with(r#"{"lora_alpha": 64}"#, "quant=all");
    assert_agree(&baseline, &quantized, 0.15);

    let disabled = generate_with(r#"{"lora_alpha": 0}"#, "quant=0");
    let mut top_pairs = baseline[0].top.iter().zip(&disabled[0].top);
    assert!(top_pairs.any(|(with, without)| (with.logprob - without.logprob).abs() > 0.3));
}

#[test]
fn a_full_tensor_in_an_adapter_replaces_that_of_the_model_unless_alpha_is_zero() {
    let adapter = PeftAdapter::new("{}", &[("model.norm.weight", [1, 96])]);
    let path = adapter.path();
    let first_logprob = |lora: &str| {
        let engine = load_tiny("qwen2", &["adapter=cpu", lora]);
        generate(&engine, [logprobs_request(vec![5], 1)])[0][0].logprob
    };
    let without_adapter = first_logprob("lora=[]");
    assert_eq!(without_adapter, first_logprob(&format!("lora=[{{path: {path}, alpha: 0}}]")));
    assert_ne!(without_adapter, first_logprob(&lora_setting(path)));

    let applied_twice = format!("lora=[{{path: {path}}}, {{path: {path}}}]");
    assert_load_fails(&testing::fixture("tiny/qwen2"), &[&applied_twice], "by another adapter too");
}

#[test]
fn a_file_under_the_wrong_setting_is_rejected() {
    let as_state = |extension| format!("state=[{{path: {}}}]", rwkv_fixture(extension));
    assert_load_fails(&testing::fixture("tiny/qwen2"), &[&as_state("state")], "a transformer's state is a text");
    assert_load_fails(&rwkv_fixture("st"), &[&as_state("lora")], "lack tensor blocks.0.att.time_state");
    assert_load_fails("random:rwkv7-0.1b,layers=3,hidden=24", &[&as_state("state")], "has shape [2, 64, 64]");
    assert_load_fails(&rwkv_fixture("lora"), &[], "an adapter goes under `lora`");
    assert_load_fails(&testing::fixture("rwkv"), &[], "own .st or .pth file");
    assert_load_fails("random:7b,width=3", &[], "`width=3` is no shape");
}

#[test]
fn a_checkpoint_that_would_run_code_is_rejected_and_a_damaged_one_never_panics() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pth").display().to_string();
    let original = fs::read(rwkv_fixture("pth")).unwrap();

    // Both names have the same length, so the archive's offsets stay valid.
    let allowed_global = b"collections\nOrderedDict";
    let start = memchr::memmem::find(&original, allowed_global).unwrap();
    let mut with_code = original.clone();
    with_code[start..][..allowed_global.len()].copy_from_slice(b"subprocess\ncheck_output");
    fs::write(&path, with_code).unwrap();
    assert_load_fails(&path, &[], "asks to run subprocess.check_output");

    fs::write(&path, &original[..original.len() / 2]).unwrap();
    assert_load_fails(&path, &[], "truncated");

    let settings = config(&path, &[]).0;
    let mut rejected = 0;
    for offset in (64..700).step_by(3) {
        let mut damaged = original.clone();
        damaged[offset] ^= 0x41;
        fs::write(&path, damaged).unwrap();
        if Model::open(&settings, &()).and_then(|model| model.build_program(&())).is_err() {
            rejected += 1;
        }
    }
    assert!(rejected > 100, "{rejected}");
}

#[test]
fn the_training_layout_is_recognized_in_safetensors_too() {
    let original = fs::read(rwkv_fixture("st")).unwrap();
    let mut tensors = Vec::new();
    for (name, view) in SafeTensors::deserialize(&original).unwrap().tensors() {
        let is_low_rank = name.ends_with(['1', '2']);
        match *view.shape() {
            [rows, columns] if is_low_rank => {
                let elements = view.data().as_chunks::<2>().0;
                let transposed = (0..rows * columns).flat_map(|index| elements[index % rows * columns + index / rows]);
                tensors.push((name, vec![columns, rows], transposed.collect::<Vec<u8>>()));
            }
            _ => tensors.push((name, view.shape().to_vec(), view.data().to_vec())),
        }
    }
    let views =
        tensors.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F16, shape.clone(), bytes).unwrap()));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trained.safetensors");
    safetensors::serialize_to_file(views, None, &path).unwrap();

    let generate_with =
        |model: &str| generate(&load(model, &["adapter=cpu"]), [logprobs_request(vec![5, 6], 3)]).remove(0);
    assert_agree(&generate_with(path.to_str().unwrap()), &generate_with(&rwkv_fixture("st")), 0.0);
}
