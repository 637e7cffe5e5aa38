//! Kubernetes resource quantities, compared by value.

use std::fmt;
use std::str::FromStr;

/// An amount in billionths. Like Kubernetes, it rounds finer fractions away from zero and caps huge amounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not a quantity such as 2, 500m or 4Gi")]
pub struct NotAQuantity;

const ONE: i128 = 1_000_000_000;

impl Quantity {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(ONE);

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn is_whole(self) -> bool {
        self.0 % ONE == 0
    }

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// The exact amount, in the largest unit that gives a whole number.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        let units = [
            (ONE << 30, "Gi"),
            (ONE << 20, "Mi"),
            (ONE, ""),
            (ONE / 1000, "m"),
        ];
        let whole = units.into_iter().find(|(size, _)| self.0 % size == 0);
        let (size, suffix) = whole.unwrap_or((1, "n"));
        write!(f, "{}{suffix}", self.0 / size)
    }
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        let text = text.trim();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return Err(NotAQuantity);
        }
        let (power_of_ten, power_of_two) = scale(suffix)?;

        // Nineteen digits are kept, so that the product with 2^60 fits; any more only round up.
        let mut digits = 0_u128;
        let mut exponent = power_of_ten + 9 - fraction.len() as i64;
        let mut inexact = false;
        for digit in whole.bytes().chain(fraction.bytes()) {
            if digits < 10_u128.pow(18) {
                digits = digits * 10 + u128::from(digit - b'0');
            } else {
                exponent += 1;
                inexact |= digit != b'0';
            }
        }
        let digits = (digits + u128::from(inexact)) << power_of_two;
        let factor = 10_u128.saturating_pow(exponent.unsigned_abs().min(64) as u32);
        let billionths = if exponent < 0 {
            digits.div_ceil(factor)
        } else {
            digits.saturating_mul(factor)
        };
        let billionths = i128::try_from(billionths).unwrap_or(i128::MAX);
        Ok(Self(if text.starts_with('-') {
            -billionths
        } else {
            billionths
        }))
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// A suffix as powers of ten and of two.
fn scale(suffix: &str) -> Result<(i64, usize), NotAQuantity> {
    if let Some(step) = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .iter()
        .position(|s| *s == suffix)
    {
        return Ok((step as i64 * 3 - 9, 0));
    }
    if let Some(step) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .iter()
        .position(|s| *s == suffix)
    {
        return Ok((0, step * 10 + 10));
    }
    let exponent = suffix
        .strip_prefix(['e', 'E'])
        .and_then(|digits| digits.parse::<i32>().ok());
    exponent
        .map(|exponent| (exponent.into(), 0))
        .ok_or(NotAQuantity)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amount(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in [
            ("1", "1000m"),
            ("0", "-0Gi"),
            ("1.5Gi", "1536Mi"),
            ("1e3", "1k"),
            ("1E", "1E18"),
            (".5", "+500m"),
            ("5.", "5"),
            ("1e-20", "1n"),
            ("1Ei", "1152921504606846976"),
            ("1.000000000000000000000000", "1"),
        ] {
            assert_eq!(amount(a), amount(b), "{a} and {b}");
        }
    }

    #[test]
    fn an_amount_is_written_exactly() {
        for text in [
            "0",
            "3",
            "-2",
            "2500m",
            "1536Mi",
            "4Gi",
            "1024",
            "1000000001n",
        ] {
            assert_eq!(amount(text).to_string(), text);
        }
    }

    #[test]
    fn amounts_order_by_value() {
        let rising = [
            "-1",
            "0e2000000000",
            "1n",
            "999m",
            "1",
            "1.0000000000000000000001",
            "1k",
            "1Ki",
            "9e2000000000",
        ];
        assert!(rising.map(amount).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "lots",
            "Gi",
            "1K",
            "1gi",
            "1 Gi",
            "1e",
            "1e1.5",
            "--1",
            "1.2.3",
            ".",
            "1e99999999999",
            "١",
        ] {
            assert_eq!(text.parse::<Quantity>(), Err(NotAQuantity), "{text}");
        }
    }
}
