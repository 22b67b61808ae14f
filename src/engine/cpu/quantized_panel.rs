//! Lays out a panel of quantized weights as `BlockPanel` describes, and reads it one run at a time.
//!
//! Int8 and NF4 have the layouts of Q8_0 and Q4_0, with two differences. Their scales are bfloat16 pairs, and a code of
//! NF4 is the index of a level.

use super::{simd::Simd, tile::interleave};
use crate::engine::weights::{
    BlockLayout, BlockOffset, BlockPanel, CodePlace, EncodedRow, QUAD_SIZE, QUANT_BLOCK_SIZE, RUN_SIZE, WeightFormat,
};

/// The smallest group is half a run.
pub(super) const HALF_RUN_SIZE: usize = RUN_SIZE / 2;
pub(super) const QUADS_PER_RUN: usize = RUN_SIZE / QUAD_SIZE;
pub(super) const QUADS_PER_HALF_RUN: usize = QUADS_PER_RUN / 2;
const CACHE_LINE_BYTES: usize = 64;
/// A code is unsigned, so this one stands for a zero of Int8.
const INT8_ZERO_POINT: u8 = 128;

/// The layout of a quantized panel.
#[derive(Clone, Copy)]
pub(super) struct QuantizedPanel {
    pub format: WeightFormat,
    pub fields: BlockPanel,
}

/// What a kernel is compiled for. It reads the rest of a layout at run time.
pub(super) trait CodeType: Copy + Sync {
    const BITS: usize;
    const IS_NF4: bool = false;
}

#[derive(Clone, Copy)]
pub(super) struct Unsigned<const BITS: usize>;
#[derive(Clone, Copy)]
pub(super) struct Nf4;

impl<const BITS: usize> CodeType for Unsigned<BITS> {
    const BITS: usize = BITS;
}

impl CodeType for Nf4 {
    const BITS: usize = 4;
    const IS_NF4: bool = true;
}

/// Evaluates `$body` with `$name` set to the `CodeType` of a `QuantizedPanel`.
macro_rules! with_code_type {
    ($panel:expr, $name:ident => $body:expr) => {{
        use crate::engine::{
            cpu::quantized_panel::{Nf4, Unsigned},
            weights::WeightFormat,
        };
        match $panel.fields.layout.code_bits {
            4 if $panel.format == WeightFormat::Nf4 => {
                let $name = Nf4;
                $body
            }
            4 => with_code_type!(@unsigned 4, $name, $body),
            5 => with_code_type!(@unsigned 5, $name, $body),
            6 => with_code_type!(@unsigned 6, $name, $body),
            _ => with_code_type!(@unsigned 8, $name, $body),
        }
    }};
    (@unsigned $bits:literal, $name:ident, $body:expr) => {{
        let $name = Unsigned::<$bits>;
        $body
    }};
}
pub(super) use with_code_type;

impl QuantizedPanel {
    /// Returns the layout for vectors of so many lanes, or `None` for a format of floats.
    pub fn new(format: WeightFormat, lanes: usize) -> Option<Self> {
        let without_groups = |code_bits, zero_point| BlockLayout {
            size: QUANT_BLOCK_SIZE,
            code_bits,
            group_size: None,
            offset: BlockOffset::ZeroPoint(zero_point),
        };
        let layout = match format {
            WeightFormat::Float(_) => return None,
            WeightFormat::Int8 => without_groups(8, INT8_ZERO_POINT),
            WeightFormat::Nf4 => without_groups(4, 0),
            WeightFormat::Block(block_type) => block_type.layout,
        };
        Some(Self { format, fields: BlockPanel::new(layout, 2 * lanes) })
    }

    /// Writes a row into one slot of a panel.
    pub fn write_row(&self, row: &EncodedRow, slot: usize, lanes: usize, panel: &mut [u8]) {
        if let WeightFormat::Block(block_type) = self.format {
            return self.fields.write_row(block_type, &row.weights, slot, panel);
        }
        let zero_point = if self.format == WeightFormat::Int8 { INT8_ZERO_POINT } else { 0 };
        let (row_blocks, _) = row.weights.as_chunks::<QUANT_BLOCK_SIZE>();
        let blocks = panel.chunks_exact_mut(self.fields.block_bytes);
        for ((block, codes), scale) in blocks.zip(row_blocks).zip(&row.scales) {
            block.as_chunks_mut().0[interleave(slot, lanes)] = scale.to_le_bytes();
            self.fields.write_codes(&codes.map(|code| code.wrapping_add(zero_point)), slot, block);
        }
    }

    /// Returns whether the two halves of a run are different groups.
    #[inline(always)]
    pub fn has_two_groups_per_run(&self) -> bool {
        self.fields.layout.group_size == Some(HALF_RUN_SIZE)
    }
}

/// One run of a panel.
#[derive(Clone, Copy)]
pub(super) struct Run<'a, C> {
    _code_type: C,
    panel: &'a QuantizedPanel,
    /// The start of the block that the run belongs to.
    block: *const u8,
    /// The index within its block of the run's first weight.
    first_weight: usize,
    codes: *const u8,
}

/// What turns the codes of one group into weights, for both vectors of a panel.
#[derive(Clone, Copy)]
pub(super) struct GroupFactors<S> {
    pub scales: [S; 2],
    pub offsets: [S; 2],
}

impl<'a, C: CodeType> Run<'a, C> {
    /// Finds the run that starts at `depth` in the panel at `start`, and prefetches what lies `prefetch_distance` bytes
    /// after its codes.
    ///
    /// # Safety
    /// The panel has this run and this type of code, and is laid out for `S`. The CPU has the instruction set of `S`.
    #[inline(always)]
    pub unsafe fn at<S: Simd>(
        code_type: C,
        panel: &'a QuantizedPanel,
        start: *const u8,
        depth: usize,
        prefetch_distance: usize,
    ) -> Self {
        let fields = &panel.fields;
        let run_bytes = 2 * S::LANES * RUN_SIZE * C::BITS / 8;
        // The size of a block is a power of two, and a division would be slow.
        let block_index = depth >> fields.layout.size.trailing_zeros();
        let first_weight = depth & (fields.layout.size - 1);
        unsafe {
            let block = start.add(block_index * fields.block_bytes);
            let codes = block.add(fields.codes_start + first_weight / RUN_SIZE * run_bytes);
            // The one extra line covers the run's share of its block's factors.
            let prefetch_start = block.wrapping_add(first_weight / RUN_SIZE * (run_bytes + CACHE_LINE_BYTES));
            for line in 0..=run_bytes.div_ceil(CACHE_LINE_BYTES) {
                S::prefetch(prefetch_start.wrapping_add(prefetch_distance + line * CACHE_LINE_BYTES));
            }
            Self { _code_type: code_type, panel, block, first_weight, codes }
        }
    }

    /// Returns the factors of the run's first or second half.
    ///
    /// # Safety
    /// The conditions of `at` hold.
    #[inline(always)]
    pub unsafe fn factors<S: Simd>(self, half: usize) -> GroupFactors<S> {
        let fields = &self.panel.fields;
        let group = match self.panel.has_two_groups_per_run() {
            true => self.first_weight / HALF_RUN_SIZE + half,
            false => self.first_weight / RUN_SIZE,
        };
        unsafe {
            let scales = match self.panel.format {
                WeightFormat::Block(_) => self.load_factor::<S>(0, fields.group_scales_start, group),
                _ => S::load_bf16_pairs(self.block.cast()),
            };
            let offsets = match fields.layout.offset {
                BlockOffset::Stored => self.load_factor(fields.offset_start, fields.group_offsets_start, group),
                BlockOffset::ZeroPoint(code) => {
                    let negated_code = S::splat(-f32::from(code));
                    [scales[0].mul(negated_code), scales[1].mul(negated_code)]
                }
            };
            GroupFactors { scales, offsets }
        }
    }

    /// Loads the block's f16 field at `start`, times the group's number in the fields from `groups_start` on.
    ///
    /// # Safety
    /// The conditions of `at` hold, and the block has these fields.
    #[inline(always)]
    unsafe fn load_factor<S: Simd>(self, start: usize, groups_start: usize, group: usize) -> [S; 2] {
        unsafe {
            let halves = self.block.add(start).cast::<u16>();
            let low = S::load_f16(halves);
            let high = S::load_f16(halves.add(S::LANES));
            if self.panel.fields.layout.group_size.is_none() {
                return [low, high];
            }
            let bytes = self.block.add(groups_start + group * 2 * S::LANES).cast::<i8>();
            [low.mul(S::load_i8(bytes)), high.mul(S::load_i8(bytes.add(S::LANES)))]
        }
    }

    /// Returns the codes of one quad for both vectors. Each lane has its row's four codes in its four bytes.
    ///
    /// # Safety
    /// The conditions of `at` hold, and a run has this quad.
    #[inline(always)]
    pub unsafe fn quad_codes<S: Simd>(self, quad: usize) -> [S; 2] {
        unsafe {
            let low = self.load_bits::<S>(CodePlace::of_low_bits(C::BITS, quad));
            let Some(place) = CodePlace::of_high_bits(C::BITS, quad) else { return low };
            let high = self.load_bits::<S>(place);
            [low[0].or_high_nibbles(high[0]), low[1].or_high_nibbles(high[1])]
        }
    }

    /// # Safety
    /// The conditions of `at` hold, and a run has this word.
    #[inline(always)]
    unsafe fn load_bits<S: Simd>(self, CodePlace { word, shift, mask }: CodePlace) -> [S; 2] {
        unsafe {
            let words = self.codes.cast::<f32>().add(word * 2 * S::LANES);
            [S::load(words).bit_field(shift, mask), S::load(words.add(S::LANES)).bit_field(shift, mask)]
        }
    }
}
