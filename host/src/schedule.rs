//! When a work's `schedule` ticks.

mod ambiguity;
mod cron;
mod zones;

use jiff::{Timestamp, tz::TimeZone};

use crate::text;
use cron::Pattern;
pub(crate) use zones::time_zone;

#[derive(Clone, Debug)]
pub(crate) enum Schedule {
    Every(i64),
    Cron(Box<Pattern>, TimeZone),
}

impl Schedule {
    /// For a schedule that someone gives. It refuses what widely used crons read in different ways.
    pub fn accept(schedule: &str, zone: Option<&str>) -> Result<Self, String> {
        let parsed = Self::parse(schedule, zone)?;
        if matches!(parsed, Self::Cron(..)) {
            ambiguity::check(schedule)?;
        }
        Ok(parsed)
    }

    /// For one that is stored, which keeps its meaning whether or not it would be accepted.
    pub fn parse(schedule: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = zone.map_or(Ok(TimeZone::UTC), time_zone)?;
        let schedule = schedule.trim();
        let mut interval = schedule.trim_start_matches('@');
        if let Some((word, rest)) = interval.split_once(' ')
            && word.eq_ignore_ascii_case("every")
        {
            interval = rest;
        }
        if let Ok(interval) = text::parse_duration(interval) {
            return match interval.as_millis() as i64 {
                ..100 => Err(format!("the interval {schedule:?} is under the limit of 100ms; use a `Work` to poll")),
                interval => Ok(Self::Every(interval)),
            };
        }
        let pattern = Pattern::parse(schedule).map_err(|error| {
            format!(
                "{schedule:?} is neither a cron expression like \"30 2 * * *\" nor an interval like \"10m\": {error}"
            )
        })?;
        let parsed = Self::Cron(Box::new(pattern), zone);
        match parsed.next(0, 0) {
            Some(_) => Ok(parsed),
            None => Err(format!("the schedule {schedule:?} names a date that never comes")),
        }
    }

    /// The first tick after `now`. An interval keeps in step with `last`, so it does not drift.
    pub fn next(&self, last: i64, now: i64) -> Option<i64> {
        match self {
            Self::Every(interval) => Some(last + ((now - last) / interval + 1) * interval),
            Self::Cron(pattern, zone) => {
                let now = jiff::ZonedDateTime::new(Timestamp::from_second(now.div_euclid(1000)).ok()?, zone.clone());
                Some(pattern.next(now)?.timestamp().as_millisecond())
            }
        }
    }

    /// Why it may not do what its author meant.
    pub fn doubts(&self, now: Timestamp) -> Vec<String> {
        match self.next(0, now.as_millisecond()) {
            Some(_) => Vec::new(),
            None => vec!["its schedule never fires again, as its last date has passed; correct the year".into()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Thursday.
    const START: &str = "2032-01-01T00:00:00Z";

    fn ticks(schedule: &str, format: &str, count: usize) -> String {
        let (schedule, start) = (Schedule::parse(schedule, None).unwrap(), START.parse::<Timestamp>().unwrap());
        let ticks = std::iter::successors(Some(start.as_millisecond()), |now| schedule.next(0, *now));
        let show = |tick| Timestamp::from_millisecond(tick).unwrap().strftime(format).to_string();
        ticks.skip(1).take(count).map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn reads_the_forms_of_other_crons() {
        for (schedule, format, expected) in [
            ("5/15 * * * *", "%M", "05 20 35 50 05"),
            ("0 22-2 * * *", "%H", "01 02 22 23 00"),
            ("0 21-4/3 * * *", "%H", "03 21 00 03"),
            ("0 9 * * fri-mon", "%a", "Fri Sat Sun Mon Fri"),
            ("0 9 * * SAT-SUN", "%a", "Sat Sun Sat"),
            ("0 9 * * 7-2", "%a", "Sun Mon Tue Sun"),
            ("0 9 * * MON/2", "%a", "Fri Mon Wed Fri"),
            ("0 9 2 NOV-FEB *", "%b", "Jan Feb Nov Dec"),
            ("0 0/30 9 ? * MON 2033/2", "%F,%R", "2033-01-03,09:00 2033-01-03,09:30"),
            ("0 0 9,10 L-3 * ?", "%m-%d,%H", "01-28,09 01-28,10 02-26,09 02-26,10 03-28,09"),
            ("0 9 L-28 2 *", "%F", "2032-02-01 2036-02-01"),
            ("0 9 1-7 * +SUN", "%m-%d", "01-04 02-01"),
            ("@EVERY 2 Hours", "%H", "02 04"),
        ] {
            assert_eq!(ticks(schedule, format, expected.split(' ').count()), expected, "{schedule}");
        }
        for schedule in ["60/5 * * * *", "0 24-2 * * *", "0 9 L-31 * *", "0 9 L-3 * MON", "0 9 L-30 2 *", "5/0 * * * *"]
        {
            assert!(Schedule::parse(schedule, None).is_err(), "{schedule}");
        }
    }

    #[test]
    fn a_refusal_names_the_field_or_the_zone_that_was_meant() {
        for (schedule, zone, words) in [
            ("61 * * * *", "UTC", r#"its minute is "61"; give 0 to 59"#),
            ("0 25 * * *", "UTC", r#"its hour is "25"; give 0 to 23"#),
            ("0 0 9 32 * *", "UTC", r#"its day is "32"; give 1 to 31"#),
            ("0 9 * * FUN", "UTC", r#"its weekday is "FUN"; give 0 to 6 or SUN to SAT"#),
            ("0 9 * *", "UTC", "five fields"),
            ("@daily", "Berlin", r#"did you mean "Europe/Berlin"?"#),
            ("@daily", "new york", r#"did you mean "America/New_York"?"#),
            ("@daily", "Europe/Berln", r#"did you mean "Europe/Berlin"?"#),
            ("@daily", "Germany", "a region and a city"),
        ] {
            let refusal = Schedule::parse(schedule, Some(zone)).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }

    #[test]
    fn doubts_only_what_may_surprise() {
        let doubts = |schedule| Schedule::parse(schedule, None).unwrap().doubts(START.parse().unwrap()).concat();
        assert!(doubts("0 0 9 1 1 * 2020").contains("never"));
        for schedule in ["0 1 */2 * *", "@daily", "1h"] {
            assert_eq!(doubts(schedule), "", "{schedule}");
        }
    }

    #[test]
    fn a_form_with_two_readings_is_refused_with_both_and_keeps_its_meaning_where_it_is_stored() {
        for (schedule, stored, other) in [
            ("0 9 */2 * MON", "0 9 1-31/2 * MON", "0 9 */2 * +MON"),
            ("0 1 1-7 * */7", "0 1 1-7 * 0-6/7", "0 1 1-7 * +*/7"),
            ("30 0 1 */10 * */2 2032", "30 0 1 1-31/10 * 0-6/2 2032", "30 0 1 */10 * +*/2 2032"),
            ("0 0 9 ? * 2", "0 0 9 ? * TUE", "0 0 9 ? * MON"),
            ("0 0 9 ? * 2-6", "0 0 9 ? * TUE-SAT", "0 0 9 ? * MON-FRI"),
            ("0 0 9 ? * 1-7/2", "0 0 9 ? * MON-SUN/2", "0 0 9 ? * SUN-SAT/2"),
            ("0 0 9 ? * MON,7", "0 0 9 ? * MON,SUN", "0 0 9 ? * MON,SAT"),
            ("0 0 9 ? * 6#3 2032", "0 0 9 ? * SAT#3 2032", "0 0 9 ? * FRI#3 2032"),
            ("0 0 9 ? * 6L", "0 0 9 ? * SATL", "0 0 9 ? * FRIL"),
        ] {
            let refusal = Schedule::accept(schedule, None).unwrap_err();
            for plain in [stored, other] {
                assert!(refusal.contains(&format!("{plain:?}")), "{refusal}");
                Schedule::accept(plain, None).unwrap();
            }
            assert_eq!(ticks(schedule, "%F", 10), ticks(stored, "%F", 10), "{schedule}");
            assert_ne!(ticks(schedule, "%F", 10), ticks(other, "%F", 10), "{schedule}");
        }
        for schedule in
            ["0 1 1 * MON", "0 9 * * 2", "0 9 ? * 2", "0 0 9 * * 2", "0 0 9 ? * 0-4", "0 0 9 ? * FRI#2", "@daily"]
        {
            Schedule::accept(schedule, None).unwrap();
        }
    }
}
