//! Models, adapters and states that do not fit, and files that are damaged.

use std::fs;

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tempfile::TempDir;

use super::{Engine, assert_agree, config, generate, load_tiny, probe, rwkv_fixture};
use crate::{engine::Model, error::ErrorKind, testing};

#[track_caller]
fn refuses(model: &str, setting: &str, words: &str) {
    let error =
        Engine::load(&config(model, &["adapter=cpu", "tokenizer_path=bytes", setting]), &()).err().expect("it loaded");
    assert!(error.kind() == ErrorKind::Input && error.to_string().contains(words), "{error}");
}

/// A PEFT folder for the tiny transformers, with tensors of these names and shapes.
fn peft(config: &str, tensors: &[(&str, [usize; 2])]) -> (TempDir, String) {
    let (folder, values): (_, Vec<f32>) =
        (tempfile::tempdir().unwrap(), (0..2000).map(|at| (at as f32).sin() / 8.0).collect());
    let view = |&(name, shape): &(&str, [usize; 2])| {
        let bytes = bytemuck::cast_slice(&values[..shape[0] * shape[1]]);
        (format!("base_model.model.{name}"), TensorView::new(Dtype::F32, shape.into(), bytes).unwrap())
    };
    safetensors::serialize_to_file(tensors.iter().map(view), None, &folder.path().join("adapter_model.safetensors"))
        .unwrap();
    fs::write(folder.path().join("adapter_config.json"), config).unwrap();
    let setting = format!("lora=[{{path: {}}}]", folder.path().display());
    (folder, setting)
}

const A: &str = "model.layers.0.self_attn.k_proj.lora_A.weight";
const B: &str = "model.layers.0.self_attn.k_proj.lora_B.weight";

#[test]
fn an_adapter_that_does_not_fit_or_is_more_than_lora_is_refused() {
    let qwen2 = testing::fixture("tiny/qwen2");
    for (config, tensors, words) in [
        ("{}", &[(A, [4, 96]), (B, [96, 4])][..], "wrong shape"),
        ("{}", &[(A, [4, 96]), (B, [32, 2])], "wrong shape"),
        ("{}", &[(A, [4, 96])], "lack tensor"),
        (
            "{}",
            &[(A, [4, 96]), (B, [32, 4]), ("model.layers.9.mlp.up_proj.lora_A.weight", [4, 96])],
            "matches no tensor",
        ),
        ("{}", &[], "no tensors"),
        (r#"{"use_dora": true}"#, &[(A, [4, 96]), (B, [32, 4])], "use_dora"),
        (r#"{"init_lora_weights": "pissa"}"#, &[(A, [4, 96]), (B, [32, 4])], "pissa"),
    ] {
        refuses(&qwen2, &peft(config, tensors).1, words);
    }
    refuses(&qwen2, &format!("lora=[{{path: {}}}]", rwkv_fixture("lora")), "matches no tensor");
    refuses(
        &rwkv_fixture("st"),
        &format!("lora=[{{path: {}}}]", testing::fixture("smollm2/lora")),
        "matches no tensor",
    );
}

#[test]
fn an_adapter_is_scaled_by_its_config_and_survives_quantizing() {
    let first = |config: &str, quant: &str| {
        let (_folder, lora) = peft(
            config,
            &[(A, [4, 96]), (B, [32, 4]), ("lm_head.lora_A.weight", [4, 96]), ("lm_head.lora_B.weight", [256, 4])],
        );
        generate(&load_tiny("qwen2", &["adapter=cpu", &lora, quant]), [probe(vec![5, 6, 7], 1)]).remove(0)
    };
    let [plain, stabilized] =
        [r#"{"lora_alpha": 64}"#, r#"{"lora_alpha": 32, "use_rslora": true}"#].map(|config| first(config, "quant=0"));
    assert_agree(&plain, &stabilized, 0.0);
    assert_agree(&plain, &first(r#"{"lora_alpha": 64}"#, "quant=all"), 0.15);
    assert!(
        plain[0]
            .top
            .iter()
            .zip(&first(r#"{"lora_alpha": 0}"#, "quant=0")[0].top)
            .any(|(one, other)| (one.logprob - other.logprob).abs() > 0.3)
    );
}

#[test]
fn a_whole_tensor_replaces_the_model_s_unless_alpha_is_zero() {
    let (folder, whole) = peft("{}", &[("model.norm.weight", [1, 96])]);
    let first = |lora: &str| generate(&load_tiny("qwen2", &["adapter=cpu", lora]), [probe(vec![5], 1)])[0][0].logprob;
    assert!(first("lora=[]") == first(&whole.replace('}', ", alpha: 0}")) && first("lora=[]") != first(&whole));
    let twice = format!("lora=[{{path: {0}}}, {{path: {0}}}]", folder.path().display());
    refuses(&testing::fixture("tiny/qwen2"), &twice, "by another adapter too");
}

#[test]
fn a_file_in_the_wrong_place_is_refused() {
    let as_state = |ending| format!("state=[{{path: {}}}]", rwkv_fixture(ending));
    refuses(&testing::fixture("tiny/qwen2"), &as_state("state"), "a transformer's state is a text");
    refuses(&rwkv_fixture("st"), &as_state("lora"), "lack tensor blocks.0.att.time_state");
    refuses("random:rwkv7-0.1b,layers=3,hidden=24", &as_state("state"), "has shape [2, 64, 64]");
    refuses(&rwkv_fixture("lora"), "quant=0", "an adapter goes under `lora`");
    refuses(&testing::fixture("rwkv"), "quant=0", "own .st or .pth file");
    refuses("random:7b,width=3", "quant=0", "`width=3` is no shape");
}

#[test]
fn a_checkpoint_that_would_run_code_is_refused_and_a_damaged_one_never_panics() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(rwkv_fixture("pth")).unwrap());
    let path = folder.path().join("model.pth").display().to_string();
    let at = memchr::memmem::find(&whole, b"collections\nOrderedDict").unwrap();
    fs::write(&path, [&whole[..at], b"subprocess\ncheck_output", &whole[at + 23..]].concat()).unwrap();
    refuses(&path, "quant=0", "asks to run subprocess.check_output");
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    refuses(&path, "quant=0", "truncated");

    let (settings, mut refused) = (config(&path, &[]).0, 0);
    for at in (64..700).step_by(3) {
        fs::write(&path, [&whole[..at], &[whole[at] ^ 0x41], &whole[at + 1..]].concat()).unwrap();
        refused += usize::from(Model::open(&settings, &()).and_then(|model| model.program(&())).is_err());
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn the_training_layout_is_recognized_in_safetensors_too() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(rwkv_fixture("st")).unwrap());
    let swap = |(name, view): (String, TensorView)| match view.shape() {
        &[rows, columns] if name.ends_with(['1', '2']) => {
            let bytes =
                (0..rows * columns).flat_map(|at| view.data().as_chunks::<2>().0[at % rows * columns + at / rows]);
            (name, vec![columns, rows], bytes.collect())
        }
        shape => (name, shape.to_vec(), view.data().to_vec()),
    };
    let tensors: Vec<(_, _, Vec<u8>)> =
        SafeTensors::deserialize(&whole).unwrap().tensors().into_iter().map(swap).collect();
    let views =
        tensors.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F16, shape.clone(), bytes).unwrap()));
    let path = folder.path().join("trained.safetensors");
    safetensors::serialize_to_file(views, None, &path).unwrap();
    let run = |model: &str| generate(&super::load(model, &["adapter=cpu"]), [probe(vec![5, 6], 3)]).remove(0);
    assert_agree(&run(path.to_str().unwrap()), &run(&rwkv_fixture("st")), 0.0);
}
