//! Time zones by name.

use std::{fmt, sync::LazyLock};

use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::{Error, Result};

/// Never the system's data, which differs from one node to the next.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// Twice the longest name there is.
const NAME_CHARS: usize = 64;

/// Finds an IANA time zone, such as `Europe/Berlin`, in any letter case. The
/// data is compiled in, so nodes of one build agree whatever their systems hold.
///
/// # Errors
///
/// There is no such zone. The message suggests one if the name is close.
pub fn time_zone(name: &str) -> Result<TimeZone> {
    let name = name.trim();
    if let Some(zone) = ZONES.get(name).ok().filter(|zone| !zone.is_unknown()) {
        return Ok(zone);
    }
    let name: String = name.chars().take(NAME_CHARS).collect();
    let fix = match (for_offset(&name), nearest(&name)) {
        (Some(zone), _) => format!(
            "use a place such as `Asia/Shanghai`, or `{zone}` for that fixed offset (such names reverse the sign)"
        ),
        (_, Some(zone)) => format!("did you mean `{zone}`?"),
        _ => "use an IANA name such as `Europe/Berlin`, `Asia/Shanghai` or `UTC`".to_owned(),
    };
    Err(Error::invalid(format_args!(
        "unknown time zone `{name}`; {fix}"
    )))
}

/// The zone for `GMT+8` or `+08:00`. Spelling alone would suggest `Etc/GMT+8`,
/// which is sixteen hours out.
fn for_offset(name: &str) -> Option<String> {
    let offset = name.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let hours = offset
        .strip_suffix("00")
        .map_or(offset, |hours| hours.trim_end_matches(':'));
    let hours: i8 = hours
        .parse()
        .ok()
        .filter(|_| hours.starts_with(['+', '-']))?;
    let zone = format!("Etc/GMT{:+}", hours.checked_neg()?);
    ZONES.get(&zone).is_ok().then_some(zone)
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

/// A zone of the bundled data, which its name identifies.
#[derive(Clone)]
pub(super) struct Zone(pub(super) TimeZone);

impl Zone {
    /// In the data's own letter case. An alias is kept as it is: the zone it
    /// points to can change from one release of the data to the next.
    pub(super) fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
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
        f.write_str(self.name())
    }
}
