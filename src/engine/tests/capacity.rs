//! Tests how a device's memory is divided between KV pages and state slots.

use super::support::{config, rwkv_fixture};
use crate::{
    engine::{
        Model,
        capacity::Capacity,
        program::{PAGE_SIZE, Program},
    },
    error::Result,
    testing,
};

/// Each model has one slot for its empty state, and one for each of two requests.
const MIN_SLOTS: usize = 3;
const DEFAULT_SNAPSHOTS: usize = 16;

struct Requested {
    program: Program,
    capacity: Capacity,
}

impl Requested {
    fn new(model: &str, settings: &[&str]) -> Self {
        let settings = [&["tokenizer_path=bytes", "max_batch=2"], settings].concat();
        let model = Model::open(&config(model, &settings).0, &()).unwrap();
        let program = model.build_program(&()).unwrap();
        let capacity = Capacity::requested(&model.frontend, &program);
        Self { program, capacity }
    }

    fn hybrid(settings: &[&str]) -> Self {
        Self::new(&testing::fixture("modern/qwen3_5"), settings)
    }

    /// Fits the cache into a device that, beyond the model, has the memory of so many pages and slots.
    fn fit(&self, pages: u64, slots: u64) -> Result<Capacity> {
        let Self { program, capacity } = self;
        let unit = capacity.unit_bytes(program);
        let model_bytes = program.weight_bytes() + capacity.activation_bytes(program);
        capacity.limit_to_memory(program, model_bytes + pages * unit.page + slots * unit.slot, "the device")
    }
}

fn sizes(capacity: Capacity) -> [usize; 2] {
    [capacity.pages, capacity.slots]
}

#[test]
fn cache_tokens_counts_pages_if_the_model_has_them_and_otherwise_snapshots() {
    let requested = |model: &str| sizes(Requested::new(model, &["cache_tokens=512"]).capacity);
    assert_eq!(requested(&testing::fixture("tiny/qwen3")), [16, 0]);
    assert_eq!(requested(&rwkv_fixture("st")), [0, MIN_SLOTS + 2]);
    assert_eq!(requested(&testing::fixture("modern/qwen3_5")), [16, MIN_SLOTS + DEFAULT_SNAPSHOTS]);
    assert_eq!(sizes(Requested::hybrid(&["prefix_cache=false"]).capacity), [32, MIN_SLOTS]);
}

#[test]
fn pages_and_snapshots_share_half_of_the_free_memory() {
    let requested = Requested::hybrid(&[]);
    assert_eq!(sizes(requested.fit(100, 100).unwrap()), [32, MIN_SLOTS + DEFAULT_SNAPSHOTS]);
    // A slot takes four and three quarters times the memory of a page.
    assert_eq!(sizes(requested.fit(1, 3 + 16).unwrap()), [1 + 19, MIN_SLOTS + 4]);
    assert_eq!(sizes(requested.fit(1, 3).unwrap()), [1, MIN_SLOTS]);
    assert!(requested.fit(1, 2).unwrap_err().to_string().contains("is too large for the device"));
}

#[test]
fn snapshots_give_way_to_the_pages_that_the_user_asked_for() {
    let requested = Requested::hybrid(&["cache_tokens=512"]);
    assert_eq!(sizes(requested.fit(16, 3 + 4).unwrap()), [16, MIN_SLOTS + 2]);
    assert_eq!(sizes(requested.fit(16, 3).unwrap()), [16, MIN_SLOTS]);
    assert!(requested.fit(15, 3).unwrap_err().to_string().contains("set cache_tokens to 480 or less"));
}

#[test]
fn halving_shrinks_the_larger_pool_first_and_never_what_the_user_asked_for() {
    let all_halvings = |requested: Requested| -> Vec<[usize; 2]> {
        let halved = |capacity: &Capacity| capacity.halved(&requested.program);
        std::iter::successors(Some(requested.capacity), halved).map(sizes).collect()
    };
    let default = all_halvings(Requested::hybrid(&[]));
    assert_eq!(default[..4], [[32, 19], [32, 11], [32, 7], [16, 7]]);
    assert_eq!(default.last(), Some(&[1, MIN_SLOTS]));
    assert_eq!(all_halvings(Requested::hybrid(&["cache_tokens=512"])).last(), Some(&[16, MIN_SLOTS]));
    assert_eq!(all_halvings(Requested::new(&rwkv_fixture("st"), &["cache_tokens=512"])), [[0, MIN_SLOTS + 2]]);
}

#[test]
fn the_default_pool_of_a_gpu_holds_the_longest_context_or_a_batch_of_the_expected_requests() {
    let pool_tokens = |longest_request: Option<usize>, setting: &str| {
        let mut model = Model::open(&config("random:135m,layers=1", &[setting]).0, &()).unwrap();
        model.frontend.longest_request = longest_request;
        let requested = Capacity::requested(&model.frontend, &model.build_program(&()).unwrap());
        requested.limit_to_expected_requests(&model.frontend).pages * PAGE_SIZE
    };
    assert_eq!(pool_tokens(None, "max_batch=1"), 8192);
    assert_eq!(pool_tokens(None, "max_batch=8"), 8 * 4096);
    assert_eq!(pool_tokens(Some(5000), "max_batch=8"), 8 * 5024);
    assert_eq!(pool_tokens(None, "max_context=8000"), 8 * 8000);
    assert_eq!(pool_tokens(None, "cache_tokens=99968"), 99_968);
}
