use crate::text;

/// At most `starts` in any `period` of milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    pub starts: i64,
    pub period: i64,
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.starts, text::duration(self.period))
    }
}

impl Rate {
    pub fn parse(rate: &str) -> Result<Self, String> {
        Self::read(rate).ok_or_else(|| {
            format!("{rate:?} is not a rate; write a count from 1 and a period, like \"100/min\" or \"5/10s\"")
        })
    }

    fn read(rate: &str) -> Option<Self> {
        let (starts, period) = rate.split_once('/')?;
        let starts = i64::from(starts.trim().parse::<u32>().ok()?);
        // A unit alone, as in "100/min", is one of it.
        let period = text::parse_duration(period).or_else(|_| text::parse_duration(&format!("1{}", period.trim())));
        let period = period.ok()?.as_millis() as i64;
        if starts > 0 && period > 0 { Some(Self { starts, period }) } else { None }
    }
}
