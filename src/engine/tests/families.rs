//! Compares Gemma 3, Qwen3-MoE and YaRN with `transformers`, in each form that their configs and tensors come in.

use serde_json::json;

use super::{
    caching::assert_cache_hits,
    model_copy::ModelCopy,
    reference::{FP16, FP32, check_all_configurations, check_batch, fixture_cases},
    support::{assert_agree, generate_one, load, logprobs_request},
};
use crate::{engine::Engine, testing};

const MODELS: [&str; 3] = ["gemma3", "qwen3_moe", "qwen3_yarn"];

fn load_fixture(name: &str, settings: &[&str]) -> Engine {
    load(&testing::fixture(&format!("modern/{name}")), &[&["tokenizer_path=bytes"], settings].concat())
}

fn check_references(adapter: &str) {
    for name in MODELS {
        let cases = fixture_cases("modern", |case| case.model == name);
        check_all_configurations(name, &cases, |settings| load_fixture(name, &[&[adapter], settings].concat()));
    }
}

fn check_gguf_references(adapter: &str) {
    for name in MODELS {
        let model = testing::fixture(&format!("gguf/{name}-BF16.gguf"));
        let cases = fixture_cases("modern", |case| case.model == name);
        let engine = load(&model, &[adapter, "tokenizer_path=bytes", FP32.setting]);
        println!("{name}: largest error {}", check_batch(&engine, &cases, FP32.tolerance));
    }
}

fn check_prefix_cache(adapter: &str) {
    for name in MODELS {
        let cached = load_fixture(name, &[adapter, FP32.setting, "token_chunk_size=48"]);
        let uncached = load_fixture(name, &[adapter, FP32.setting, "prefix_cache=false"]);
        assert_cache_hits(&cached, &uncached, 100);
    }
}

#[test]
fn gemma_3_qwen_3_moe_and_yarn_match_on_the_cpu() {
    check_references("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn gemma_3_qwen_3_moe_and_yarn_match_on_wgpu() {
    check_references("adapter=wgpu");
}

#[test]
fn their_gguf_files_match_on_the_cpu() {
    check_gguf_references("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn their_gguf_files_match_on_wgpu() {
    check_gguf_references("adapter=wgpu");
}

#[test]
fn on_the_cpu_a_cached_prefix_changes_no_result() {
    check_prefix_cache("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn on_wgpu_a_cached_prefix_changes_no_result() {
    check_prefix_cache("adapter=wgpu");
}

/// Asserts that a changed copy of a fixture still gives the fixture's results.
fn assert_matches(copy: &ModelCopy, name: &str) {
    let cases = fixture_cases("modern", |case| case.model == name);
    check_batch(&copy.load(&["adapter=cpu", FP32.setting]), &cases, FP32.tolerance);
}

#[test]
fn gemma_3_matches_within_a_multimodal_checkpoint_of_either_layout_and_with_the_older_config() {
    let layouts = [("language_model.model.", "vision_tower.a"), ("model.language_model.", "model.vision_tower.a")];
    for (prefix, vision_tensor) in layouts {
        let mut copy = ModelCopy::of("modern/gemma3");
        let text_config = json!({
            "vocab_size": 256, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 3, "head_dim": 32,
            "num_attention_heads": 4, "num_key_value_heads": 2, "query_pre_attn_scalar": 24, "sliding_window": 48,
            "sliding_window_pattern": 2, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
            "rope_scaling": {"rope_type": "linear", "factor": 8}, "max_position_embeddings": 512,
        });
        copy.config = json!({"model_type": "gemma3", "text_config": text_config, "vision_config": {"patch_size": 14}});
        copy.tensors =
            copy.tensors.into_iter().map(|(name, data)| (name.replacen("model.", prefix, 1), data)).collect();
        copy.tensors.insert(vision_tensor.into(), copy.tensors[&format!("{prefix}norm.weight")].clone());
        assert_matches(&copy, "gemma3");
    }
}

#[test]
fn yarn_matches_with_the_older_config() {
    let mut copy = ModelCopy::of("modern/qwen3_yarn");
    copy.config["rope_parameters"].take();
    copy.config["rope_theta"] = json!(1e6);
    copy.config["rope_scaling"] = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 128});
    copy.config["max_position_embeddings"] = json!(128);
    assert_matches(&copy, "qwen3_yarn");
}

#[test]
fn qwen_3_moe_matches_with_stacked_experts_and_with_the_older_config() {
    const EXPERTS: usize = 8;
    let mut copy = ModelCopy::of("modern/qwen3_moe");
    copy.config["num_experts"] = copy.config["num_local_experts"].take();
    copy.config.as_object_mut().unwrap().retain(|key, _| key != "num_local_experts" && key != "rope_parameters");
    for layer in 0..2 {
        let prefix = format!("model.layers.{layer}.mlp.experts");
        let stacks = [("gate_up_proj", vec!["gate", "up"], [128, 96]), ("down_proj", vec!["down"], [96, 64])];
        for (name, projections, [rows, columns]) in stacks {
            let mut parts = Vec::new();
            for expert in 0..EXPERTS {
                parts
                    .extend(projections.iter().map(|projection| format!("{prefix}.{expert}.{projection}_proj.weight")));
            }
            copy.concatenate(&parts, &format!("{prefix}.{name}"), &[EXPERTS, rows, columns]);
        }
    }
    assert_matches(&copy, "qwen3_moe");
}

/// A layer whose one expert has all the weight computes what an ordinary MLP with that expert's weights does.
#[test]
fn a_layer_of_qwen_3_moe_without_experts_has_an_ordinary_mlp() {
    let mut sparse = ModelCopy::of("modern/qwen3_moe");
    sparse.config["num_local_experts"] = json!(1);
    sparse.config["num_experts_per_tok"] = json!(1);
    sparse.config["intermediate_size"] = json!(64);
    sparse.tensors.retain(|name, _| !name.contains(".experts.") || name.contains(".experts.0."));
    for layer in 0..2 {
        let router = sparse.tensors.get_mut(&format!("model.layers.{layer}.mlp.gate.weight")).unwrap();
        router.shape = vec![1, 96];
        router.values.truncate(96);
    }
    let generate = |copy: &ModelCopy| {
        generate_one(&copy.load(&["adapter=cpu", FP32.setting]), logprobs_request((0..20).collect(), 3))
    };

    for (key, value) in [("mlp_only_layers", json!([0])), ("decoder_sparse_step", json!(2))] {
        let mut mixed = sparse.clone();
        mixed.config[key] = value;
        mixed.tensors.remove("model.layers.0.mlp.gate.weight");
        let rename = |name: String| name.replace("layers.0.mlp.experts.0", "layers.0.mlp");
        mixed.tensors = mixed.tensors.into_iter().map(|(name, data)| (rename(name), data)).collect();
        assert_agree(&generate(&mixed), &generate(&sparse), FP32.tolerance);
    }
}

/// A norm follows each of Gemma's blocks, so scaling a block's weights changes no result.
#[test]
#[ignore = "needs a wgpu adapter"]
fn gemma_3_matches_in_fp16_on_wgpu_although_its_activations_exceed_that_range() {
    let mut copy = ModelCopy::of("modern/gemma3");
    for (_, tensor) in copy.tensors.iter_mut().filter(|(name, _)| name.contains("up_proj") || name.contains("o_proj")) {
        for value in &mut tensor.values {
            *value *= 1e6;
        }
    }
    let cases = fixture_cases("modern", |case| case.model == "gemma3");
    check_batch(&copy.load(&["adapter=wgpu", FP16.setting]), &cases, FP16.tolerance);
}

#[test]
fn the_random_shapes_run_in_every_weight_format() {
    for shape in ["gemma3-1b,layers=1,heads=1", "qwen3-30b-a3b,layers=1,heads=4,experts=9"] {
        let model = format!("random:{shape},hidden=64,intermediate=32,vocabulary=256");
        let weight_bytes = ["quant_type=none", "quant_type=int8", "quant_type=nf4"].map(|quant_type| {
            let engine = load(&model, &["adapter=cpu", "quant=1", quant_type]);
            let tokens = generate_one(&engine, logprobs_request((0..30).collect(), 2));
            assert!(tokens[1].top[0].logprob.is_finite());
            engine.weight_bytes()
        });
        assert!(weight_bytes.is_sorted_by(|wider, narrower| wider > narrower), "{weight_bytes:?}");
    }
}
