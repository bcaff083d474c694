//! The sizes of ggml's types, and of llama.cpp's mixtures of them.

/// The values in a block of the type with this number, and the block's bytes.
pub(super) fn block(kind: u32) -> Option<(u64, u64)> {
    Some(match kind {
        24 => (1, 1),          // I8
        1 | 25 | 30 => (1, 2), // F16, I16, BF16
        0 | 26 => (1, 4),      // F32, I32
        27 | 28 => (1, 8),     // I64, F64
        39 => (32, 17),        // MXFP4
        2 | 20 => (32, 18),    // Q4_0, IQ4_NL
        3 => (32, 20),         // Q4_1
        6 => (32, 22),         // Q5_0
        7 => (32, 24),         // Q5_1
        8 => (32, 34),         // Q8_0
        40 => (64, 36),        // NVFP4
        41 => (128, 18),       // Q1_0
        19 => (256, 50),       // IQ1_S
        34 => (256, 54),       // TQ1_0
        29 => (256, 56),       // IQ1_M
        16 | 35 => (256, 66),  // IQ2_XXS, TQ2_0
        17 => (256, 74),       // IQ2_XS
        22 => (256, 82),       // IQ2_S
        10 => (256, 84),       // Q2_K
        18 => (256, 98),       // IQ3_XXS
        11 | 21 => (256, 110), // Q3_K, IQ3_S
        23 => (256, 136),      // IQ4_XS
        12 => (256, 144),      // Q4_K
        13 => (256, 176),      // Q5_K
        14 => (256, 210),      // Q6_K
        _ => return None,
    })
}

/// llama.cpp's quantizations, each with its mean bits a weight.
///
/// Most mix several types, so the mean depends a little on the model. These are Llama 3.1 8B's, from
/// llama.cpp's table for `llama-quantize`, and for `Q4_0` to `Q5_1` from the sizes that it lists for Llama 3 8B.
pub const QUANTIZATIONS: &[(&str, f64)] = &[
    ("IQ1_S", 2.00),
    ("IQ1_M", 2.15),
    ("IQ2_XXS", 2.38),
    ("IQ2_XS", 2.59),
    ("IQ2_S", 2.74),
    ("IQ2_M", 2.93),
    ("Q2_K_S", 2.97),
    ("Q2_K", 3.16),
    ("IQ3_XXS", 3.25),
    ("IQ3_XS", 3.50),
    ("Q3_K_S", 3.64),
    ("IQ3_S", 3.66),
    ("IQ3_M", 3.76),
    ("Q3_K_M", 4.00),
    ("Q3_K", 4.00),
    ("Q3_K_L", 4.30),
    ("IQ4_XS", 4.46),
    ("Q4_0", 4.64),
    ("Q4_K_S", 4.67),
    ("IQ4_NL", 4.68),
    ("Q4_K_M", 4.89),
    ("Q4_K", 4.89),
    ("Q4_1", 5.11),
    ("Q5_0", 5.57),
    ("Q5_K_S", 5.57),
    ("Q5_K_M", 5.70),
    ("Q5_K", 5.70),
    ("Q5_1", 6.04),
    ("Q6_K", 6.56),
    ("Q8_0", 8.50),
    ("F16", 16.0),
    ("BF16", 16.0),
    ("F32", 32.0),
];
