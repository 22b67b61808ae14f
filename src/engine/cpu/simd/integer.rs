//! The traits for integer dot products: `IntegerSimd` for an instruction set, and `IntegerKernel` for work with one.
//!
//! A dot product multiplies a quad of weight codes in each lane by the same four inputs. Inputs of 8 bits fill one
//! *word*, and take one multiplication. Inputs of 16 bits fill two words, and take two. For those, x86 widens the codes
//! and multiplies pairs, while Arm multiplies the codes by the inputs' low bytes and then by their high bytes.

use super::vector::Simd;

/// The size of the integers that the inputs of a matmul are rounded to.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine::cpu) enum InputWidth {
    /// These take only unsigned codes of 4 bits, as AVX2 adds up a run's products in 16 bits.
    Bits8,
    Bits16,
}

/// An instruction set that has integer dot products.
///
/// # Safety
/// Every unsafe method needs the CPU to have the instruction set.
pub(in crate::engine::cpu) trait IntegerSimd: Simd {
    /// The codes of a quad that one word of inputs multiplies.
    type Codes: Copy;
    /// An exact sum for each lane.
    type Sums: Copy;

    /// The number of words that the inputs of a quad fill.
    const WORDS: usize;
    /// The largest magnitude of an input. One of two words is 256 times a signed byte, plus another signed byte.
    const MAX_INPUT: f32 = if Self::WORDS == 1 { 127.0 } else { 127.0 * 256.0 + 127.0 };
    /// The most rows whose sums fit the registers, with two vectors of sums for each row.
    const MAX_INTEGER_TILE_ROWS: usize;
    /// `to_quad` subtracts this from every code.
    const CODE_BIAS: f32 = 0.0;

    /// Packs the inputs of a quad into the first `WORDS` words. Only the low 16 bits of each input count.
    fn arrange_inputs(inputs: [i32; 4]) -> [u32; 2];
    /// Takes the four bytes of each lane as unsigned codes, and returns those for each word.
    unsafe fn to_quad(self) -> [Self::Codes; 2];
    /// Takes the four bytes of each lane as indices of signed 16-bit codes. The table has their low bytes and then
    /// their high bytes. This works only where `Isa::has_integer_lookup` says so.
    unsafe fn look_up_quad(self, table: &[[u8; 16]; 2]) -> [Self::Codes; 2];
    unsafe fn zero_sums() -> Self::Sums;
    /// Adds the products of some codes with `inputs`, which has word 0 or 1 of `arrange_inputs` in every lane.
    unsafe fn add_products(sums: Self::Sums, codes: Self::Codes, word: usize, inputs: Self) -> Self::Sums;
    unsafe fn from_sums(sums: Self::Sums) -> Self;
}

/// Like `SimdKernel`, for work that needs integer dot products.
pub(in crate::engine::cpu) trait IntegerKernel {
    fn task_count(&self) -> usize;

    /// Runs one task. An implementation must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The conditions are those of `SimdKernel::run`.
    unsafe fn run<S: IntegerSimd>(&self, task: usize);
}

/// Implements `arrange_inputs` for x86. With two words, a mask gives a quad's even codes and a shift its odd ones.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn arrange_x86_inputs<const WORDS: usize>(inputs: [i32; 4]) -> [u32; 2] {
    if WORDS == 1 {
        return [u32::from_le_bytes(inputs.map(|input| input as u8)), 0];
    }
    let [first, second, third, fourth] = inputs.map(i32::cast_unsigned);
    [(first & 0xffff) | (third << 16), (second & 0xffff) | (fourth << 16)]
}
