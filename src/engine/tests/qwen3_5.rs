//! Compares Qwen3.5 with `transformers`, in each form that its config and tensors come in.

use serde_json::json;

use super::{
    files::{PeftAdapter, assert_load_fails, lora_setting},
    model_copy::ModelCopy,
    reference::{FP32, ReferenceCase, check_all_configurations, check_batch, fixture_cases},
    support::{assert_agree, generate_one, load, load_qwen3_5, logprobs_request},
};
use crate::{engine::Engine, testing};

const GGUF_FIXTURE: &str = "gguf/qwen3_5-BF16.gguf";

fn cases() -> Vec<ReferenceCase> {
    fixture_cases("modern", |case| case.model == "qwen3_5")
}

fn check_references(adapter: &str) {
    check_all_configurations("qwen3_5", &cases(), |settings| load_qwen3_5(&[&[adapter], settings].concat()));

    // The second time, the longer prompts continue from their pages and snapshots.
    let engine = load_qwen3_5(&[adapter, FP32.setting, "token_chunk_size=50"]);
    for _ in 0..2 {
        check_batch(&engine, &cases(), FP32.tolerance);
    }
}

/// The file has its value heads in another order, and a layer for multi-token prediction.
fn check_gguf(adapter: &str) {
    for chunk_size in ["token_chunk_size=7", "token_chunk_size=128"] {
        let engine =
            load(&testing::fixture(GGUF_FIXTURE), &[adapter, "tokenizer_path=bytes", FP32.setting, chunk_size]);
        println!("{chunk_size}: largest error {}", check_batch(&engine, &cases(), FP32.tolerance));
    }
}

#[test]
fn its_gguf_file_matches_on_the_cpu() {
    check_gguf("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn its_gguf_file_matches_on_wgpu() {
    check_gguf("adapter=wgpu");
}

#[test]
fn an_adapter_of_linear_attention_fits_the_safetensors_but_not_the_reordered_heads_of_gguf() {
    let factors = [
        ("model.language_model.layers.0.linear_attn.in_proj_z.lora_A.weight", [4, 96]),
        ("model.language_model.layers.0.linear_attn.in_proj_z.lora_B.weight", [128, 4]),
    ];
    let adapter = PeftAdapter::new("{}", &factors);
    let lora = lora_setting(adapter.path());
    let logprob = |setting| {
        let engine = load_qwen3_5(&["adapter=cpu", FP32.setting, setting]);
        generate_one(&engine, logprobs_request(vec![1, 2], 1))[0].top[0].logprob
    };
    assert_ne!(logprob(lora.as_str()), logprob("lora=[]"));
    assert_load_fails(&testing::fixture(GGUF_FIXTURE), &[&lora], "whose heads GGUF has reordered");
}

#[test]
fn qwen_3_5_matches_on_the_cpu() {
    check_references("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn qwen_3_5_matches_on_wgpu() {
    check_references("adapter=wgpu");
}

/// The config has the keys of the released checkpoints, except that the interval stands in for `layer_types`.
#[test]
fn qwen_3_5_matches_within_a_multimodal_checkpoint() {
    let mut copy = ModelCopy::of("modern/qwen3_5");
    let mut text_config = copy.config.as_object().unwrap().clone();
    let released_keys = json!({
        "attn_output_gate": true, "full_attention_interval": 2, "mamba_ssm_dtype": "float32", "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": false, "output_gate_type": "swish",
    });
    text_config.extend(released_keys.as_object().unwrap().clone());
    text_config.remove("layer_types");
    copy.config = json!({"model_type": "qwen3_5", "text_config": text_config, "vision_config": {"patch_size": 16}});

    let other_tensor = copy.tensors["model.norm.weight"].clone();
    let rename = |name: String| name.replacen("model.", "model.language_model.", 1);
    copy.tensors = copy.tensors.into_iter().map(|(name, data)| (rename(name), data)).collect();
    for name in ["model.visual.merger.norm.weight", "mtp.norm.weight"] {
        copy.tensors.insert(name.into(), other_tensor.clone());
    }
    check_batch(&copy.load(&["adapter=cpu", FP32.setting]), &cases(), FP32.tolerance);
}

#[test]
fn a_prefix_whose_pages_were_evicted_is_computed_again() {
    let engine = load_qwen3_5(&["adapter=cpu", FP32.setting, "cache_tokens=128"]);
    let generate = |first_token: u32| generate_one(&engine, logprobs_request((first_token..).take(120).collect(), 3));
    let expected = generate(0);
    assert_eq!(generate(0)[0].cached_tokens, 119);

    generate(1);
    let recomputed = generate(0);
    assert_eq!(recomputed[0].cached_tokens, 0);
    assert_agree(&recomputed, &expected, 0.0);
}

/// The heads have their real sizes. With fewer than four layers, none has full attention.
fn load_random(layers: usize, settings: &[&str]) -> Engine {
    let model = format!("random:qwen3.5-0.8b,layers={layers},hidden=32,intermediate=32,heads=2,vocabulary=256");
    load(&model, &[&[FP32.setting, "max_batch=1", "max_context=64"], settings].concat())
}

#[test]
fn the_random_shape_runs_quantized_and_without_full_attention() {
    let engine = load_random(1, &["adapter=cpu", "quant=all", "quant_type=nf4"]);
    let tokens = generate_one(&engine, logprobs_request(vec![1, 2, 3], 2));
    assert!(tokens[1].top[0].logprob.is_finite());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn both_executors_agree_on_the_random_shape() {
    for layers in [1, 4] {
        let generate = |adapter| generate_one(&load_random(layers, &[adapter]), logprobs_request((0..11).collect(), 3));
        assert_agree(&generate("adapter=cpu"), &generate("adapter=wgpu"), FP32.tolerance);
    }
}
