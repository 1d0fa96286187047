//! Time zones by name.

use jiff::tz::{TimeZone, TimeZoneDatabase};

/// The system's rules are the newer, where it has them.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, String> {
    let bundled = TimeZoneDatabase::bundled();
    TimeZone::get(name).or_else(|_| bundled.get(name)).map_err(|_| {
        let known: Vec<_> = bundled.available().map(|name| name.to_string()).collect();
        format!("{name:?} is not an IANA time zone{}", nearest_zone(name, &known))
    })
}

/// People know the city, and seldom the region that stands before it.
fn nearest_zone(name: &str, known: &[String]) -> String {
    let city = |zone: &str| zone.rsplit('/').next().unwrap_or_default().trim().replace(' ', "_").to_lowercase();
    let wanted = city(name);
    let edits = |zone: &&String| strsim::damerau_levenshtein(&wanted, &city(zone));
    let nearest = known.iter().min_by_key(|zone| (edits(zone), strsim::damerau_levenshtein(name, zone)));
    match nearest.filter(|zone| edits(zone) * 3 <= wanted.len()) {
        Some(zone) => format!("; did you mean {zone:?}?"),
        None => "; give a region and a city, like \"Europe/Berlin\"".into(),
    }
}
