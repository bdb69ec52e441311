//! Time zones by name.

use std::{borrow::Cow, fmt, sync::LazyLock};

use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use crate::{Error, Result};

/// Never the system's data, which differs from one node to the next.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// Twice the longest name there is.
const NAME_CHARS: usize = 64;

/// Java's short ids. They are only suggested, since elsewhere `IST` or `CST` means another zone.
///
/// Public only for the binary's Quartz importer.
#[doc(hidden)]
#[rustfmt::skip]
pub const JAVA_ZONE_IDS: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"), ("AET", "Australia/Sydney"), ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"), ("AST", "America/Anchorage"), ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"), ("CAT", "Africa/Harare"), ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"), ("CTT", "Asia/Shanghai"), ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"), ("IET", "America/Indiana/Indianapolis"), ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"), ("MIT", "Pacific/Apia"), ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"), ("PLT", "Asia/Karachi"), ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"), ("PST", "America/Los_Angeles"), ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];
/// What people who have not copied one of those from Java are likely to mean by it.
#[rustfmt::skip]
const OTHER_MEANINGS: [(&str, &str); 7] = [
    ("AST", "Atlantic time is `America/Halifax`, and Arabia's `Asia/Riyadh`"),
    ("BST", "British time is `Europe/London`"),
    ("CST", "China's time is `Asia/Shanghai`"),
    ("ECT", "Ecuador's time is `America/Guayaquil`"),
    ("IST", "Irish time is `Europe/Dublin`, and Israel's `Asia/Jerusalem`"),
    ("NST", "Newfoundland's time is `America/St_Johns`"),
    ("SST", "American Samoa's time is `Pacific/Pago_Pago`"),
];

/// Finds an IANA time zone, such as `Europe/Berlin`, in any letter case, or reads a fixed
/// offset, such as `+05:30`. The data is compiled in, so nodes of one build agree whatever
/// their systems hold.
///
/// # Errors
///
/// There is no such zone. The message suggests one if the name is close, or is Java's.
pub fn time_zone(name: &str) -> Result<TimeZone> {
    let name = name.trim();
    if let Some(zone) = ZONES.get(name).ok().filter(|zone| !zone.is_unknown()) {
        return Ok(zone);
    }
    if let Some(offset) = offset(name) {
        return Ok(TimeZone::fixed(offset));
    }
    let name: String = name.chars().take(NAME_CHARS).collect();
    let fix = (for_offset(&name).or_else(|| for_java_id(&name)))
        .or_else(|| nearest(&name).map(|zone| format!("did you mean `{zone}`?")))
        .unwrap_or("use an IANA name such as `Europe/Berlin`, `Asia/Shanghai` or `UTC`".into());
    Err(Error::invalid(format_args!(
        "unknown time zone `{name}`; {fix}"
    )))
}

/// Reads `+05:30`, `+5:30`, `+0530` or `-3`.
fn offset(text: &str) -> Option<Offset> {
    let digits = text
        .strip_prefix(['+', '-'])
        .filter(|rest| rest.is_ascii())?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at(digits.len() - 2),
        None => (digits, "00"),
    };
    let number = |text: &str, most: i32| {
        let is_plain = text.len() <= 2 && text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse()
            .ok()
            .filter(|number| is_plain && *number <= most)
    };
    let minutes: i32 = number(minutes, 59).filter(|_| minutes.len() == 2)?;
    let seconds = number(hours, 18)? * 3600 + minutes * 60;
    Offset::from_seconds(if text.starts_with('-') {
        -seconds
    } else {
        seconds
    })
    .ok()
}

fn offset_name(offset: Offset) -> String {
    let sign = if offset.seconds() < 0 { '-' } else { '+' };
    let minutes = offset.seconds().abs() / 60;
    format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}

/// `GMT+8` is not simply read, since it is ahead of UTC in Java and behind it in `TZ`.
fn for_offset(name: &str) -> Option<String> {
    let name = name.to_ascii_uppercase();
    let rest = name.strip_prefix("GMT").or(name.strip_prefix("UTC"))?;
    let offset = offset_name(offset(rest.trim_start())?);
    Some(format!(
        "write `{offset}` for that fixed offset, as Java reads it (a POSIX TZ means the opposite sign), or the IANA name of a place"
    ))
}

fn for_java_id(name: &str) -> Option<String> {
    let find = |table: &[(&str, &'static str)]| {
        let entry = table.iter().find(|(id, _)| id.eq_ignore_ascii_case(name));
        entry.map(|(_, meaning)| *meaning)
    };
    let zone = find(&JAVA_ZONE_IDS)?;
    let others = find(&OTHER_MEANINGS).map(|others| format!("; {others}"));
    Some(format!(
        "write `{zone}`, which is how Java reads it{}",
        others.unwrap_or_default()
    ))
}

/// The zone that is a slip or two away, by its whole name or by its city.
fn nearest(name: &str) -> Option<String> {
    fn city(name: &str) -> &str {
        name.rsplit('/').next().unwrap_or(name)
    }
    let name = name.to_lowercase().replace(' ', "_");
    if name.contains(['+', ':']) || name.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let slips = (city(&name).len() / 4).min(2);
    let near = ZONES.available().filter_map(|zone| {
        let lower = zone.as_str().to_lowercase();
        let whole = strsim::osa_distance(&name, &lower);
        let best = whole.min(strsim::osa_distance(city(&name), city(&lower)));
        (best <= slips).then(|| (best, whole, zone.as_str().to_owned()))
    });
    near.min().map(|(.., zone)| zone)
}

/// A zone of the bundled data or a fixed offset, which its name identifies.
#[derive(Clone)]
pub(super) struct Zone(pub(super) TimeZone);

impl Zone {
    /// In the data's own letter case. An alias is kept as it is: the zone it
    /// points to can change from one release of the data to the next.
    pub(super) fn name(&self) -> Cow<'_, str> {
        match (self.0.iana_name(), self.0.to_fixed_offset()) {
            (Some(name), _) => name.into(),
            (None, Ok(offset)) if !offset.is_zero() => offset_name(offset).into(),
            (None, _) => "UTC".into(),
        }
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Zone {}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}
