//! A weight matrix as a list of rows in mapped files. Fusing and reordering copy nothing.

use std::sync::Arc;

use half::{bf16, f16};

/// How a weight is stored, in its file and on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Bf16,
    F16,
    F32,
}

impl Format {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// `bytes` is little-endian, and may be unaligned.
    fn widen(self, bytes: &[u8], out: &mut [f32]) {
        let values = out.iter_mut();
        match self {
            Self::Bf16 => {
                values.zip(bytes.as_chunks().0).for_each(|(to, from)| *to = bf16::from_le_bytes(*from).into())
            }
            Self::F16 => values.zip(bytes.as_chunks().0).for_each(|(to, from)| *to = f16::from_le_bytes(*from).into()),
            Self::F32 => values.zip(bytes.as_chunks().0).for_each(|(to, from)| *to = f32::from_le_bytes(*from)),
        }
    }
}

pub(crate) type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// `[rows, columns]`: a row holds the weights of one output.
#[derive(Clone)]
pub(crate) struct Matrix {
    format: Format,
    columns: usize,
    sources: Vec<Bytes>,
    /// Each row's source, and its offset there.
    rows: Vec<(usize, usize)>,
}

impl Matrix {
    pub fn new(source: Bytes, offset: usize, format: Format, [rows, columns]: [usize; 2]) -> Self {
        let rows = (0..rows).map(|row| (0, offset + row * columns * format.bytes())).collect();
        Self { format, columns, sources: vec![source], rows }
    }

    /// The rows of each part in turn, so that one matmul does the work of several.
    pub fn stack(mut parts: Vec<Self>) -> Self {
        if parts.iter().any(|part| part.format != parts[0].format) {
            parts = parts.iter().map(Self::widened).collect();
        }
        let mut whole = parts.remove(0);
        for part in parts {
            whole.rows.extend(part.rows.iter().map(|&(source, offset)| (whole.sources.len() + source, offset)));
            whole.sources.extend(part.sources);
        }
        whole
    }

    fn widened(&self) -> Self {
        let bytes: Vec<u8> = self.to_vec().iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::new(Arc::new(bytes), 0, Format::F32, [self.rows(), self.columns])
    }

    /// Row `i` becomes what was row `from(i)`.
    pub fn reordered(mut self, from: impl Fn(usize) -> usize) -> Self {
        self.rows = (0..self.rows()).map(|row| self.rows[from(row)]).collect();
        self
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn bytes(&self) -> u64 {
        (self.rows() * self.columns * self.format.bytes()) as u64
    }

    pub fn row(&self, row: usize) -> &[u8] {
        let (source, offset) = self.rows[row];
        &(*self.sources[source]).as_ref()[offset..][..self.columns * self.format.bytes()]
    }

    /// Writes a row to the start of `out`.
    pub fn read_row(&self, row: usize, out: &mut [f32]) {
        self.format.widen(self.row(row), out);
    }

    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.columns];
        values.chunks_mut(self.columns).enumerate().for_each(|(row, out)| self.read_row(row, out));
        values
    }
}
