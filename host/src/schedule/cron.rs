//! Cron expressions: those that croner reads, and the forms of other crons rewritten as those.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    cron: Cron,
    /// The `n` of `L-n`, which croner lacks. It is given each day that this can be.
    before_last: Option<i8>,
}

#[derive(Clone, Copy)]
struct Field {
    title: &'static str,
    first: u16,
    count: u16,
    /// Of its values, from the first.
    names: &'static [&'static str],
}

const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
pub(super) const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const FIELDS: [Field; 7] = [
    Field { title: "second", first: 0, count: 60, names: &[] },
    Field { title: "minute", first: 0, count: 60, names: &[] },
    Field { title: "hour", first: 0, count: 24, names: &[] },
    Field { title: "day", first: 1, count: 31, names: &[] },
    Field { title: "month", first: 1, count: 12, names: &MONTHS },
    Field { title: "weekday", first: 0, count: 7, names: &WEEKDAYS },
    Field { title: "year", first: 1970, count: 3000, names: &[] },
];
/// Their places in `FIELDS`.
pub(super) const DAY: usize = 3;
pub(super) const WEEKDAY: usize = 5;

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut fields: Vec<_> = text.split_whitespace().map(str::to_uppercase).collect();
        let mut before_last = None;
        if fields.len() == 5 {
            fields.insert(0, "0".into());
        }
        let written = fields.clone();
        if fields.len() > 5 {
            let day = fields[DAY].as_str();
            let takes_either = takes_either(day, &fields[WEEKDAY]);
            if let Some(days) = day.strip_prefix("L-") {
                let days = days.parse::<i8>().ok().filter(|days| (0..=30).contains(days) && !takes_either);
                let days = days.ok_or("L-n stands alone, with n up to 30, and with `*` or `?` for the weekday")?;
                before_last = Some(days);
                fields[DAY] = format!("{}-{}", (28 - days).max(1), 31 - days);
            }
            for (field, range) in fields.iter_mut().zip(FIELDS) {
                let (plus, list) = field.split_at(usize::from(field.starts_with('+')));
                let parts: Vec<_> = list.split(',').map(|part| as_ranges(part, range).unwrap_or(part.into())).collect();
                *field = format!("{plus}{}", parts.join(","));
            }
        }
        // As in Vixie cron, only a pattern with a wildcard or a step in its time runs twice in a repeated hour.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let error = match parser.parse(&fields.join(" ")) {
            Ok(cron) => return Ok(Self { cron, before_last }),
            Err(error) => error,
        };
        if !(6..=FIELDS.len()).contains(&fields.len()) {
            return Err("a cron expression has five fields: minute, hour, day, month and weekday".into());
        }
        // croner does not say where the fault is, so each field is tried by itself.
        let is_wrong = |index: &usize| {
            let mut alone = vec!["*"; fields.len()];
            alone[*index] = &fields[*index];
            parser.parse(&alone.join(" ")).is_err()
        };
        match (0..fields.len()).find(is_wrong) {
            Some(index) => Err(wrong_field(FIELDS[index], &written[index])),
            None => Err(error.to_string()),
        }
    }

    pub(super) fn next(&self, mut after: jiff::ZonedDateTime) -> Option<jiff::ZonedDateTime> {
        // With four days a month to try, this outlasts the rarest date: a weekday in February of a leap year.
        for _ in 0..500 {
            let tick = self.cron.find_next_occurrence(&after, false).ok()?;
            if self.before_last.is_none_or(|days| tick.days_in_month() - tick.day() == days) {
                return Some(tick);
            }
            after = tick.end_of_day().ok()?;
        }
        None
    }
}

fn wrong_field(Field { title, first, count, names }: Field, text: &str) -> String {
    let last = first + count - 1;
    let by_name = match names {
        [from, .., to] => format!(" or {from} to {to}"),
        _ => String::new(),
    };
    format!("its {title} is {text:?}; give {first} to {last}{by_name}, or `*`, a list, a range or a step of those")
}

/// Whether a tick needs only one of the two fields to match.
pub(super) fn takes_either(day: &str, weekday: &str) -> bool {
    let is_free = |field: &str| ["*", "?"].contains(&field.split(',').next().unwrap_or_default());
    !is_free(day) && !is_free(weekday) && !weekday.starts_with('+')
}

/// Writes a start with a step, as in `5/15`, or a range that wraps, as in `FRI-MON`, in the ranges that croner reads.
fn as_ranges(part: &str, Field { first, count, names, .. }: Field) -> Option<String> {
    let last = first + count - 1;
    // Sunday is also 7.
    let most = if count == 7 { 7 } else { last };
    let value = |word: &str| {
        let named = names.iter().position(|name| *name == word).map(|at| at as u16 + first);
        named.or(word.parse().ok()).filter(|value| (first..=most).contains(value))
    };
    let (range, step) = part.split_once('/').unwrap_or((part, "1"));
    let step = step.parse::<u16>().ok().filter(|step| *step > 0)?;
    let Some((from, to)) = range.split_once('-') else {
        let from = value(range).filter(|_| part.contains('/'))?;
        return Some(format!("{from}-{}/{step}", last.max(from)));
    };
    let from = value(from)?;
    let to = value(to)?;
    // Years do not come round.
    if from <= to || count > 60 {
        return None;
    }
    let values = (from..=to + count).step_by(step.into()).map(|value| (value - first) % count + first);
    Some(values.map(|value| format!("{value}-{value}/{step}")).collect::<Vec<_>>().join(","))
}
