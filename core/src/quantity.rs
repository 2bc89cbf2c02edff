//! Kubernetes quantities, such as `7500m` and `48Gi`. A custom resource holds them as written.

use std::fmt;

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10⁻⁹ up, by thousands.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// It prints in canonical form: the largest suffix of its own notation that loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

impl Quantity {
    /// `None` if it is malformed, or beyond a 64-bit integer.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (notation, factor, exponent) = match (position(&DECIMAL), position(&BINARY)) {
            (Some(step), _) => (Notation::Decimal, 1, step as i64 * 3 - 9),
            (_, Some(step)) => (Notation::Binary, 1 << (step * 10), 0),
            _ => {
                let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
                (Notation::Exponent, 1, exponent.into())
            }
        };
        let shift = exponent + 9 - fraction.len() as i64;
        let scale = 10u128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        let digits = digits.checked_mul(factor)?;
        let nanos = if shift < 0 {
            digits.div_ceil(scale)
        } else {
            digits.checked_mul(scale)?
        };
        let nanos = i128::try_from(nanos).ok()?;
        let sign = if text.starts_with('-') { -1 } else { 1 };
        (nanos <= i128::from(i64::MAX) * NANO).then_some(Self {
            nanos: nanos * sign,
            notation,
        })
    }

    /// Its size, near enough to sort by.
    pub fn as_f64(self) -> f64 {
        self.nanos as f64 / NANO as f64
    }

    /// Rounded away from zero, as Kubernetes does.
    pub fn whole(self) -> i64 {
        (self.nanos / NANO + (self.nanos % NANO).signum()) as i64
    }
}

/// Divides by `base` for as long as nothing remains, and counts the times.
fn reduce(mut number: i128, base: i128) -> (i128, usize) {
    let mut steps = 0;
    while number % base == 0 {
        (number, steps) = (number / base, steps + 1);
    }
    (number, steps)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nanos, notation } = *self;
        if nanos == 0 {
            return f.write_str("0");
        }
        if notation == Notation::Binary && nanos % NANO == 0 && nanos.abs() >= 1024 * NANO {
            let (number, steps) = reduce(nanos / NANO, 1024);
            return write!(f, "{number}{}", BINARY[steps]);
        }
        let (number, steps) = reduce(nanos, 1000);
        match steps as i64 * 3 - 9 {
            exponent if notation == Notation::Exponent && exponent != 0 => {
                write!(f, "{number}e{exponent}")
            }
            _ => write!(f, "{number}{}", DECIMAL[steps]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_fraction_rounds_up() {
        for (text, whole) in [("7500m", 8), ("12", 12), ("0.1", 1), ("2k", 2000), ("0", 0)] {
            assert_eq!(Quantity::parse(text).unwrap().whole(), whole, "{text}");
        }
    }

    #[test]
    fn what_is_no_quantity_is_refused() {
        for text in [
            "",
            "Gi",
            "1.2.3",
            "1GB",
            "1e",
            "--1",
            "1e99",
            "8Ei",
            "1e-2147483648",
        ] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_canonical_form_has_the_same_value(
            text in r"[+-]?[0-9]{1,19}(\.[0-9]{0,12})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,2})?"
        ) {
            if let Some(quantity) = Quantity::parse(&text) {
                let again = Quantity::parse(&quantity.to_string()).unwrap();
                prop_assert_eq!(again.nanos, quantity.nanos);
            }
        }
    }
}
