//! The types of scalars and of arrays' elements.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use half::{bf16, f16};
use hsa_object::Scalar;
use npyz::{DType, TypeChar};

use crate::number;

/// The type of a new array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Real(Scalar),
    Complex(Scalar),
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::Real(scalar) => scalar.size(),
            Self::Complex(part) => 2 * part.size(),
        }
    }

    pub fn dtype(self) -> DType {
        let class = match self {
            Self::Complex(_) => 'c',
            Self::Real(Scalar::Bool) => 'b',
            // numpy has no bfloat16, and saves that of `ml_dtypes` as two plain bytes.
            Self::Real(Scalar::Bf16) => 'V',
            Self::Real(scalar) => scalar.name().chars().next().unwrap_or('V'),
        };
        let order = if self.size() == 1 { '|' } else { '<' };
        let code = format!("{order}{class}{}", self.size());
        DType::Plain(code.parse().expect("numpy has this type"))
    }
}

impl FromStr for Element {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match &*text.trim().to_ascii_lowercase() {
            "c64" | "complex64" => Ok(Self::Complex(Scalar::F32)),
            "c128" | "complex128" => Ok(Self::Complex(Scalar::F64)),
            _ => scalar_named(text).map(Self::Real).with_context(|| {
                format!(
                    "`{text}` is not one of the types {} c64 c128",
                    scalar_names()
                )
            }),
        }
    }
}

pub fn scalar_names() -> String {
    Vec::from_iter(Scalar::ALL.iter().map(|scalar| scalar.name())).join(" ")
}

/// Takes numpy's long names too.
pub fn scalar_named(text: &str) -> Option<Scalar> {
    let name = text.trim().to_ascii_lowercase();
    let name = name
        .replace("float", "f")
        .replace("uint", "u")
        .replace("int", "i");
    Scalar::ALL
        .iter()
        .copied()
        .find(|scalar| scalar.name() == name)
}

/// The number that an array is made of. Records and strings have none.
pub fn scalar_of(dtype: &DType) -> Option<Scalar> {
    let DType::Plain(plain) = dtype else {
        return None;
    };
    let bits = plain.size_field().checked_mul(8)?;
    match plain.type_char() {
        TypeChar::Bool => Some(Scalar::Bool),
        TypeChar::Int | TypeChar::DateTime | TypeChar::TimeDelta => {
            scalar_named(&format!("i{bits}"))
        }
        TypeChar::Uint => scalar_named(&format!("u{bits}")),
        TypeChar::Float => scalar_named(&format!("f{bits}")),
        TypeChar::Complex => scalar_named(&format!("f{}", bits / 2)),
        TypeChar::RawData if bits == 16 => Some(Scalar::Bf16),
        _ => None,
    }
}

/// The little-endian bytes of the number in `text`.
pub fn encode(scalar: Scalar, text: &str) -> Result<Vec<u8>> {
    let text = text.trim();
    let bits = match scalar {
        Scalar::Bool => match &*text.to_ascii_lowercase() {
            "1" | "true" => 1,
            "0" | "false" => 0,
            _ => bail!("`{text}` is not true, false, 1 or 0"),
        },
        _ if scalar.is_float() => float_bits(scalar, text)?,
        _ => integer_bits(scalar, text)?,
    };
    Ok(bits.to_le_bytes()[..scalar.size()].to_vec())
}

fn integer_bits(scalar: Scalar, text: &str) -> Result<u64> {
    let value = number::integer(text)?;
    let count = 1_i128 << (8 * scalar.size());
    let least = if scalar.name().starts_with('i') {
        -count / 2
    } else {
        0
    };
    let most = least + count - 1;
    ensure!(
        (least..=most).contains(&value),
        "{scalar} holds {least} to {most}, not {text}"
    );
    Ok(value as u64)
}

fn float_bits(scalar: Scalar, text: &str) -> Result<u64> {
    let digits = text.replace('_', "");
    let wide: f64 = digits
        .parse()
        .ok()
        .with_context(|| format!("`{text}` is not a number such as 0.4 or -1e-3"))?;
    let (bits, is_infinite) = match scalar {
        Scalar::F16 => (
            f16::from_f64(wide).to_bits().into(),
            f16::from_f64(wide).is_infinite(),
        ),
        Scalar::Bf16 => (
            bf16::from_f64(wide).to_bits().into(),
            bf16::from_f64(wide).is_infinite(),
        ),
        // Parsed again, since going through f64 would round twice.
        Scalar::F32 => digits
            .parse()
            .map(|value: f32| (value.to_bits().into(), value.is_infinite()))?,
        _ => (wide.to_bits(), wide.is_infinite()),
    };
    let has_digits = text.contains(|c: char| c.is_ascii_digit());
    ensure!(
        !(is_infinite && has_digits),
        "{text} is too large for {scalar}"
    );
    Ok(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(element: &str, text: &str) -> Result<Vec<u8>> {
        super::encode(scalar_named(element).context("no such type")?, text)
    }

    #[test]
    fn numbers_are_read_as_people_type_them() {
        assert_eq!(encode("i8", "-128").unwrap(), [0x80]);
        assert_eq!(encode("I16", " +1_000 ").unwrap(), 1000_i16.to_le_bytes());
        assert_eq!(encode("int32", "-0x10").unwrap(), (-16_i32).to_le_bytes());
        assert_eq!(encode("u64", "18446744073709551615").unwrap(), [0xff; 8]);
        assert_eq!(encode("bool", "True").unwrap(), [1]);
        assert_eq!(encode("bfloat16", "1.5").unwrap(), [0xc0, 0x3f]);
        assert_eq!(encode("f16", "1.5").unwrap(), [0x00, 0x3e]);
        assert_eq!(
            encode("float32", "-INF").unwrap(),
            f32::NEG_INFINITY.to_le_bytes()
        );
        assert_eq!(encode("f64", ".4e0").unwrap(), 0.4_f64.to_le_bytes());
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let cases = [
            ("i8", "128"),
            ("u32", "-1"),
            ("i32", "1.5"),
            ("f16", "7e4"),
            ("f32", "1e39"),
            ("f64", "0,4"),
            ("f8", "1"),
            ("i33", "1"),
            ("i32", ""),
        ];
        for (element, text) in cases {
            assert!(encode(element, text).is_err(), "{element}:{text}");
        }
    }
}
