//! When a work's `schedule` ticks.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, tz::TimeZone};

use crate::text;

#[derive(Clone, Debug)]
pub(crate) enum Schedule {
    Every(i64),
    Cron(Box<Cron>, TimeZone),
}

impl Schedule {
    pub fn parse(schedule: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = zone.map_or(Ok(TimeZone::UTC), time_zone)?;
        let schedule = schedule.trim();
        if let Ok(interval) = text::parse_duration(schedule.trim_start_matches('@').trim_start_matches("every ")) {
            return match interval.as_millis() as i64 {
                ..100 => Err(format!("the interval {schedule:?} is under the limit of 100ms; use a `Work` to poll")),
                interval => Ok(Self::Every(interval)),
            };
        }
        // As in Vixie cron, only a pattern with a wildcard or a step in its time runs twice in a repeated hour.
        let cron = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(schedule);
        let cron = cron.map_err(|error| {
            format!(
                "{schedule:?} is neither a cron expression like \"30 2 * * *\" nor an interval like \"10m\": {error}"
            )
        })?;
        let parsed = Self::Cron(Box::new(cron), zone);
        match parsed.next(0, 0) {
            Some(_) => Ok(parsed),
            None => Err(format!("the schedule {schedule:?} names a date that never comes")),
        }
    }

    /// The first tick after `now`. An interval keeps in step with `last`, so it does not drift.
    pub fn next(&self, last: i64, now: i64) -> Option<i64> {
        match self {
            Self::Every(interval) => Some(last + ((now - last) / interval + 1) * interval),
            Self::Cron(cron, zone) => {
                let now = jiff::ZonedDateTime::new(Timestamp::from_second(now.div_euclid(1000)).ok()?, zone.clone());
                Some(cron.find_next_occurrence(&now, false).ok()?.timestamp().as_millisecond())
            }
        }
    }
}

pub(crate) fn time_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).map_err(|_| {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        format!("{name:?} is not an IANA time zone{}", text::suggestion(name, known.iter().map(String::as_str)))
    })
}
