//! Amounts of memory and disk as people write them.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];
const LARGEST: u64 = 1 << 60;

/// A number of bytes. It reads `512M`, `1.5G`, `4GiB` and the like, all as powers of 1024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(from)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(&text.trim().to_ascii_uppercase()).map(Self).ok_or_else(|| {
            Error::invalid(format_args!("{text:?} is not a size such as 512M, 1.5G or 20G"))
        })
    }
}

fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let is_meant = |name: &str| {
        unit.strip_prefix(name).is_some_and(|end| matches!(end, "" | "B" | "I" | "IB"))
    };
    let shift = match unit {
        "" | "B" => 0,
        _ => UNITS.iter().find(|(name, _)| is_meant(name))?.1,
    };
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = u128::from(format!("{whole}{fraction}").parse::<u64>().ok()?);
    let bytes = (digits << shift) / 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    u64::try_from(bytes).ok().filter(|bytes| *bytes <= LARGEST)
}

impl Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Some((unit, shift)) = UNITS.into_iter().find(|(_, shift)| self.0 >> shift > 0) else {
            return write!(formatter, "{}B", self.0);
        };
        let tenths = (u128::from(self.0) * 10 + (1 << (shift - 1))) >> shift;
        match tenths % 10 {
            0 => write!(formatter, "{}{unit}", tenths / 10),
            tenth => write!(formatter, "{}.{tenth}{unit}", tenths / 10),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_and_others_refused() {
        let spellings = [
            ("0", 0, "0B"),
            ("2048", 2048, "2K"),
            ("512m", 512 << 20, "512M"),
            (" 1.5 GiB ", 3 << 29, "1.5G"),
            ("4Gi", 4 << 30, "4G"),
            ("20GB", 20 << 30, "20G"),
            (".5T", 1 << 39, "512G"),
        ];
        for (text, bytes, shown) in spellings {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
            assert_eq!(Size(bytes).to_string(), shown);
        }
        for text in ["", "G", "-1G", "1.2.3G", "4X", "4GG", "1e9", "inf", "4é", "99999999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
