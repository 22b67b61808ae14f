//! Vector arithmetic in f64.

pub fn to_f64(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// Returns the dot product over the length of the shorter vector.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn multiply(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// Returns the RMS norm of `x` or, with a bias, its layer norm.
pub fn normalize(x: &[f64], weight: &[f32], bias: Option<&[f32]>, epsilon: f32) -> Vec<f64> {
    let count = x.len() as f64;
    let mean = if bias.is_some() { x.iter().sum::<f64>() / count } else { 0.0 };
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
    let deviation = (variance + f64::from(epsilon)).sqrt();

    let mut y = Vec::new();
    for (column, x) in x.iter().enumerate() {
        let bias = bias.map_or(0.0, |bias| f64::from(bias[column]));
        y.push((x - mean) / deviation * f64::from(weight[column]) + bias);
    }
    y
}

/// Returns the tanh approximation of GELU.
pub fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
}
