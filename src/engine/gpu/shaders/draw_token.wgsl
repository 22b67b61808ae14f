// This kernel draws a token from a whole row of logits, as the host's sampler does, with a workgroup for each row.
//
// A token's *weight* is its probability over that of the likeliest token. Its *mass* is its probability as an integer,
// so that masses can be added in any order. Sorting the row is not needed: to find the token at which a cumulative
// mass is reached, three histograms narrow its key down by ten bits each.

const VOCABULARY = {{ vocabulary }}u;
const TOTAL_MASS = 2147483648.0;
// These are the bits of a weight of one, which is the largest.
const ONE_BITS = 0x3f800000u;
// A token whose logit lies more than this many temperatures below the largest has no weight.
const MAX_DISTANCE = 80.0;
const BITS_PER_LEVEL = 10u;
const BINS = 1u << BITS_PER_LEVEL;
const BINS_PER_THREAD = BINS / THREADS;

{{ workgroup_sums(1) }}
var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> thread_masses: array<u32, THREADS>;
// These are the mass of all tokens, and that of those which `min_p` keeps.
var<workgroup> total_masses: array<atomic<u32>, 2>;
var<workgroup> found: Place;

// The tokens that a search goes through, and their order.
struct Search {
    // This is the index of the row's first `vec4` in `weights`.
    start: u32,
    mass_per_weight: f32,
    min_weight_bits: u32,
    max_weight_bits: u32,
    // A token's key is its id if this is set, and otherwise rises as its weight falls.
    is_by_id: bool,
}

// A key, and how much of the wanted mass lies with the tokens that have it.
struct Place {
    key: u32,
    mass: u32,
}

fn masses_of(weights: vec4<f32>, mass_per_weight: f32) -> vec4<u32> {
    return vec4<u32>(round(weights * mass_per_weight));
}

fn share_of(mass: u32, share: f32) -> u32 { return max(min(u32(ceil(f32(mass) * share)), mass), 1u); }

// Adds the tokens of one `vec4` whose keys begin with `prefix` to the histogram of the bits from `shift` on.
fn count_tokens(search: Search, column: u32, values: vec4<f32>, prefix: u32, shift: u32) {
    let bits = bitcast<vec4<u32>>(values);
    let keys = select(ONE_BITS - bits, 4u * column + vec4(0u, 1u, 2u, 3u), search.is_by_id) >> vec4(shift);
    let is_in_range = (bits >= vec4(search.min_weight_bits)) & (bits <= vec4(search.max_weight_bits));
    let has_prefix = keys / BINS == vec4(prefix);
    let masses = select(vec4(0u), masses_of(values, search.mass_per_weight), is_in_range & has_prefix);
{% for k in range(4) %}
    if masses[{{ k }}] > 0u {
        atomicAdd(&histogram[keys[{{ k }}] % BINS], masses[{{ k }}]);
    }
{% endfor %}
}

// Extends a key by the bin in which its mass is reached.
fn find_bin(place: Place) -> Place {
    var mass = place.mass;
    var owner = 0u;
    for (; owner < THREADS - 1u && thread_masses[owner] < mass; owner++) {
        mass -= thread_masses[owner];
    }
    var bin = owner * BINS_PER_THREAD;
    for (; bin < BINS - 1u && atomicLoad(&histogram[bin]) < mass; bin++) {
        mass -= atomicLoad(&histogram[bin]);
    }
    return Place(place.key * BINS + bin, mass);
}

// Returns the first key at which the cumulative mass reaches `mass`. Every thread must call this.
fn find_key(search: Search, mass: u32, thread: u32) -> Place {
    var place = Place(0u, mass);
    // No id has more than twenty bits in a common vocabulary.
    let levels = select(3u, 2u, search.is_by_id && VOCABULARY <= BINS * BINS);
    for (var level = levels; level > 0u; level--) {
        for (var bin = thread; bin < BINS; bin += THREADS) {
            atomicStore(&histogram[bin], 0u);
        }
        workgroupBarrier();
        let shift = (level - 1u) * BITS_PER_LEVEL;
        for (var column = 2u * thread; column < WEIGHTS_STRIDE; column += 2u * THREADS) {
            let first = weights[search.start + column];
            let second = weights[search.start + column + 1u];
            count_tokens(search, column, first, place.key, shift);
            count_tokens(search, column + 1u, second, place.key, shift);
        }
        workgroupBarrier();
        var thread_mass = 0u;
        for (var bin = thread * BINS_PER_THREAD; bin < (thread + 1u) * BINS_PER_THREAD; bin++) {
            thread_mass += atomicLoad(&histogram[bin]);
        }
        thread_masses[thread] = thread_mass;
        workgroupBarrier();
        if thread == 0u {
            found = find_bin(place);
        }
        workgroupBarrier();
        place = found;
    }
    return place;
}

fn weights_of(row: u32, column: u32, largest_logit: f32, temperature: f32) -> vec4<f32> {
    let distances = largest_logit - logits[row * LOGITS_STRIDE + column];
    let is_token = 4u * column + vec4(0u, 1u, 2u, 3u) < vec4(VOCABULARY);
    let limit = vec4(MAX_DISTANCE * temperature);
    let scaled = min(exp(-clamp(distances, vec4(0.0), limit) / temperature), vec4(1.0));
    let values = select(select(vec4(0.0), scaled, distances < limit), vec4(1.0), distances == vec4(0.0));
    return select(vec4(0.0), values, is_token);
}

{{ begin_main(reduces=true) }}
    let row = workgroup_id.y;
    if row >= step_data.sampled {
        return;
    }
    let selection = read_selection(row);
    if bitcast<u32>(selection.temperature) == 0u {
        return;
    }
    let start = row * WEIGHTS_STRIDE;
    let largest_logit = bitcast<f32>(top_k[2u * row * (step_data.top_k + 1u)]);

    // Each thread reads only the weights that it wrote.
    var weight_sums = vec4(0.0);
    for (var column = 2u * thread; column < WEIGHTS_STRIDE; column += 2u * THREADS) {
        let first = weights_of(row, column, largest_logit, selection.temperature);
        let second = weights_of(row, column + 1u, largest_logit, selection.temperature);
        weights[start + column] = first;
        weights[start + column + 1u] = second;
        weight_sums += first + second;
    }
    if thread < 2u {
        atomicStore(&total_masses[thread], 0u);
    }
    add_to_sum(0u, weight_sums, subgroup);
    reduce_sums(subgroup);
    let mass_per_weight = TOTAL_MASS / max(dot(read_sum(0u, subgroup), vec4(1.0)), 1.0);

    var all_masses = vec4(0u);
    var kept_masses = vec4(0u);
    for (var column = 2u * thread; column < WEIGHTS_STRIDE; column += 2u * THREADS) {
{% for k in range(2) %}
        let values{{ k }} = weights[start + column + {{ k }}u];
        let masses{{ k }} = masses_of(values{{ k }}, mass_per_weight);
        all_masses += masses{{ k }};
        kept_masses += select(vec4(0u), masses{{ k }}, values{{ k }} >= vec4(selection.min_p));
{% endfor %}
    }
    atomicAdd(&total_masses[0], dot(all_masses, vec4(1u)));
    atomicAdd(&total_masses[1], dot(kept_masses, vec4(1u)));
    workgroupBarrier();
    let kept_mass = atomicLoad(&total_masses[1]);

    // With `top_p`, two searches by weight find the end of the nucleus and then the drawn weight. The last search goes
    // by id. They share one call, as compiling a copy for each would take long.
    const NUCLEUS = 0u;
    const BY_ID = 2u;
    let has_top_p = selection.top_p < 1.0;
    var weight_range = vec2(select(bitcast<u32>(abs(selection.min_p)), 0u, has_top_p), ONE_BITS);
    let top_p_mass = share_of(atomicLoad(&total_masses[0]), selection.top_p);
    var mass = select(share_of(kept_mass, selection.share), top_p_mass, has_top_p);
    var place: Place;
    for (var stage = select(BY_ID, NUCLEUS, has_top_p); stage <= BY_ID; stage++) {
        place = find_key(Search(start, mass_per_weight, weight_range.x, weight_range.y, stage == BY_ID), mass, thread);
        let weight_bits = ONE_BITS - place.key;
        if stage == NUCLEUS {
            // The nucleus ends with the whole of the token at which `top_p` is reached.
            let last_mass = max(masses_of(vec4(bitcast<f32>(weight_bits)), mass_per_weight).x, 1u);
            let nucleus_mass = top_p_mass + (last_mass - place.mass % last_mass) % last_mass;
            mass = share_of(min(nucleus_mass, kept_mass), selection.share);
        } else {
            // Of the tokens that have the drawn weight, those with lower ids come first.
            weight_range = vec2(weight_bits);
            mass = place.mass;
        }
    }
    let id = min(place.key, VOCABULARY - 1u);
    if thread == 0u {
        output[2u * row] = id;
        output[2u * row + 1u] = bitcast<u32>(logits[row * LOGITS_STRIDE + id / 4u][id % 4u]);
    }
}
