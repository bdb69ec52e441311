//! The names that Java has for time zones, and IANA does not.

use tickonce_core::schedule::JAVA_ZONE_IDS;

/// The offsets of other than whole hours that some zone keeps all year.
#[rustfmt::skip]
const ODD_OFFSETS: [(&str, &str); 6] = [
    ("GMT+03:30", "Asia/Tehran"), ("GMT+04:30", "Asia/Kabul"), ("GMT+05:30", "Asia/Kolkata"),
    ("GMT+05:45", "Asia/Kathmandu"), ("GMT+06:30", "Asia/Yangon"), ("GMT+09:30", "Australia/Darwin"),
];

fn aliases() -> impl Iterator<Item = (&'static str, &'static str)> {
    JAVA_ZONE_IDS.into_iter().chain(ODD_OFFSETS)
}

/// The id itself, if it is not one of Java's own.
pub(super) fn iana_name(id: &str) -> String {
    let id = id.trim();
    if let Some((_, name)) = aliases().find(|(alias, _)| *alias == id) {
        return name.into();
    }
    let hours = id
        .strip_prefix("GMT")
        .and_then(|offset| offset.strip_suffix(":00"));
    match hours.and_then(|hours| hours.parse::<i8>().ok()) {
        Some(0) => "UTC".into(),
        // IANA's signs are the other way round.
        Some(hours) => format!("Etc/GMT{:+}", -i16::from(hours)),
        None => id.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_ids_become_zones_of_the_same_offset() {
        let seconds = |id: &str| {
            let zone = tickonce::time_zone(&iana_name(id)).unwrap();
            zone.to_offset("2030-01-01T00:00:00Z".parse().unwrap())
                .seconds()
        };
        let ids = [
            "GMT+08:00",
            "GMT-03:00",
            "GMT+00:00",
            "GMT+05:30",
            "PST",
            "PRC",
        ];
        assert_eq!(
            ids.map(|id| seconds(id) / 60),
            [480, -180, 0, 330, -480, 480]
        );
        for (alias, _) in aliases() {
            assert_ne!(seconds(alias), 0, "{alias}");
        }
    }
}
