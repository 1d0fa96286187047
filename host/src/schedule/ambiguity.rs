//! The cron forms that mean different days to different crons, and how to spell each meaning plainly.

use super::cron::{DAY, WEEKDAY, WEEKDAYS, takes_either};

/// The expression must be one that parses.
pub(super) fn check(expression: &str) -> Result<(), String> {
    let upper = expression.to_uppercase();
    let fields: Vec<_> = upper.split_whitespace().collect();
    let has_seconds = match fields.len() {
        ..5 => return Ok(()),
        count => count > 5,
    };
    let [day_at, weekday_at] = [DAY, WEEKDAY].map(|at| at - usize::from(!has_seconds));
    let day = fields[day_at];
    let weekday = fields[weekday_at];
    let spelt = |day: &str, weekday: &str| {
        let mut fields = fields.clone();
        fields[day_at] = day;
        fields[weekday_at] = weekday;
        fields.join(" ")
    };

    if takes_either(day, weekday) && (day.starts_with('*') || weekday.starts_with('*')) {
        let both = spelt(day, &format!("+{weekday}"));
        let either = spelt(&day.replace('*', "1-31"), &weekday.replace('*', "0-6"));
        return Err(format!(
            "{expression:?} has two readings, as Vixie cron needs both the day and the weekday to match and Kubernetes \
             either; write {both:?} for both, or {either:?} for either"
        ));
    }
    // Only this form is valid in Quartz, which has no weekday 0.
    if has_seconds
        && day == "?"
        && let (Some(spring), Some(quartz)) = (named(weekday, 0), named(weekday, 1))
        && spring != quartz
    {
        let spring = spelt(day, &spring);
        let quartz = spelt(day, &quartz);
        return Err(format!(
            "{expression:?} has two readings, as Sunday is 1 to Quartz and 0 to Spring; write {quartz:?} for Quartz's \
             days, or {spring:?} for Spring's"
        ));
    }
    Ok(())
}

/// The weekdays by name, where Sunday has this number. `None` if one is below it.
fn named(field: &str, sunday: usize) -> Option<String> {
    let name = |word: &str| match word.parse::<usize>() {
        Ok(number) => Some(WEEKDAYS[number.checked_sub(sunday)? % WEEKDAYS.len()].to_owned()),
        Err(_) => Some(word.to_owned()),
    };
    let mut parts = Vec::new();
    for part in field.split(',') {
        // The number in a step, or after `#`, is no weekday.
        let (days, suffix) = part.split_at(part.find(['/', '#', 'L']).unwrap_or(part.len()));
        let days: Vec<_> = days.split('-').map(name).collect::<Option<_>>()?;
        parts.push(days.join("-") + suffix);
    }
    Some(parts.join(","))
}
