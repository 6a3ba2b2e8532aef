//! Counts, sizes and durations, which are spelled alike in every flag and argument.

use std::time::Duration;

use anyhow::{Context, Result};

/// A whole number that fits `T`.
pub fn parse<T: TryFrom<i128>>(text: &str) -> Result<T> {
    let number = T::try_from(integer(text)?).ok();
    number.with_context(|| format!("{} is negative or too large", text.trim()))
}

/// `4096`, `4_096`, `0x1000`, `4K`, `4KiB` or `1e6`, with any sign. A suffix is a power of 1024.
pub fn integer(text: &str) -> Result<i128> {
    let plain = text.trim().to_ascii_lowercase().replace('_', "");
    let (sign, digits) = match plain.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, plain.strip_prefix('+').unwrap_or(&plain)),
    };
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => decimal(digits),
    };
    let magnitude = magnitude.with_context(|| {
        format!("`{text}` is not a whole number such as 1000, 0x3e8, 1e3 or 4K")
    })?;
    Ok(sign * i128::from(magnitude))
}

fn decimal(digits: &str) -> Option<u64> {
    // `parse_size` would round a fraction, and `4.096` may be somebody's thousands.
    let number = digits.strip_suffix('b').unwrap_or(digits).trim_end();
    let has_fraction =
        |value: f64| value.fract() != 0.0 || number.contains('.') && !number.contains('e');
    if number.parse().is_ok_and(has_fraction) {
        return None;
    }
    parse_size::Config::new()
        .with_binary()
        .parse_size(digits)
        .ok()
}

/// Seconds, or a number with its unit: `30`, `0.5`, `500ms`, `2m`, `1h 30min`.
pub fn duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let seconds = text
        .strip_suffix('s')
        .unwrap_or(text)
        .replace('_', "")
        .parse();
    let limit = match seconds {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    limit
        .filter(|limit| !limit.is_zero())
        .context("expected a time above 0, such as 30, 0.5, 500ms or 2m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_read_as_people_type_them() {
        for text in [
            "4096", " +4_096", "0X1000", "4k", "4 KiB", "4KB", "4.096e3", "4096B",
        ] {
            assert_eq!(integer(text).expect(text), 4096);
        }
        assert_eq!(integer("-1.5M").unwrap(), -1_572_864);
        assert_eq!(integer("18446744073709551615").unwrap(), u64::MAX.into());
        for text in [
            "", "1.5", "4.096", "1.000", "1e-1", "1,024", "--1", "0x-1", "2x", "1e30",
        ] {
            assert!(integer(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_a_unit() {
        for text in ["90", "90s", "9e1", "90000ms", "1.5m", "1m 30s"] {
            assert_eq!(duration(text).expect(text), Duration::from_secs(90));
        }
        for text in ["", "0", "-1", "nan", "1,5", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
