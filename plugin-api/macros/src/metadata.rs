//! Reads and checks the keys of an attribute.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Expr, Ident, LitBool, LitInt, LitStr, Result, meta::ParseNestedMeta, parse::Parser};

/// The keys that make sense only for a work that runs more than once.
pub const REPEATING: [&str; 9] =
    ["concurrency", "attempts", "backoff", "poll", "compensate", "schedule", "timezone", "global_concurrency", "rate"];
/// The keys that make sense only for a queue work.
pub const GROUPS: [&str; 3] = ["group_concurrency", "group_rate", "ordered"];
/// And only for one that takes many jobs in a run.
pub const CHUNKS: [&str; 2] = ["chunk", "chunk_wait"];
const OTHERS: [&str; 5] = ["name", "priority", "timeout", "template", "once_per_store"];

pub struct Metadata {
    pub name: LitStr,
    /// Each key, with the arguments of the `Definition` method of that name.
    options: Vec<(Ident, TokenStream)>,
}

impl Metadata {
    pub fn parse(attribute: TokenStream) -> Result<Self> {
        let mut name = None;
        let mut options = Vec::<(Ident, TokenStream)>::new();
        let parser = syn::meta::parser(|meta| {
            let key = meta.path.require_ident()?.clone();
            if options.iter().any(|(seen, _)| *seen == key) || (key == "name" && name.is_some()) {
                return Err(meta.error(format!("`{key}` is given twice")));
            }
            if key == "name" {
                name = Some(work_name(&meta)?);
            } else {
                let arguments = arguments(&key, &meta)?;
                options.push((key, arguments));
            }
            Ok(())
        });
        parser.parse2(attribute)?;
        let name =
            name.ok_or_else(|| Error::new(Span::call_site(), "a name is needed, as in `name = \"send-mail\"`"))?;
        Ok(Self { name, options })
    }

    pub fn refuse(&self, keys: &[&str], kind: &str) -> Result<()> {
        match self.options.iter().find(|(key, _)| keys.iter().any(|refused| key == refused)) {
            Some((key, _)) => Err(Error::new(key.span(), format!("`{key}` does not apply to {kind}; remove it"))),
            None => Ok(()),
        }
    }

    pub fn options(&self) -> TokenStream {
        let methods = self.options.iter().filter(|(key, _)| key != "chunk");
        methods.map(|(key, arguments)| quote!(.#key(#arguments))).collect()
    }

    /// It is for the constructor, since it decides what a run is given.
    pub fn chunk(&self) -> Option<&TokenStream> {
        self.options.iter().find(|(key, _)| key == "chunk").map(|(_, jobs)| jobs)
    }
}

fn arguments(key: &Ident, meta: &ParseNestedMeta) -> Result<TokenStream> {
    Ok(match key.to_string().as_str() {
        "template" => quote!(),
        "priority" => match meta.value()?.parse()? {
            Expr::Lit(text) if !matches!(text.lit, syn::Lit::Int(_)) => {
                return Err(Error::new_spanned(text, "`priority` is a whole number, as in `priority = 10`"));
            }
            number => quote!(#number),
        },
        "ordered" if meta.input.peek(syn::Token![=]) => meta.value()?.parse::<LitBool>().map(|flag| quote!(#flag))?,
        "ordered" => quote!(true),
        "concurrency" | "global_concurrency" | "group_concurrency" | "attempts" | "chunk" => {
            let rule = format!("`{key}` is a whole number from 1, as in `{key} = 3`");
            let number: LitInt = meta.value()?.parse().map_err(|error| Error::new(error.span(), &rule))?;
            match number.base10_parse::<u32>() {
                Ok(1..) => quote!(#number),
                _ => return Err(Error::new(number.span(), rule)),
            }
        }
        "timeout" | "backoff" | "poll" | "chunk_wait" => {
            let text = text(meta, "90s")?;
            let millis = duration(&text.value()).and_then(|duration| u64::try_from(duration.as_millis()).ok());
            match millis {
                Some(millis) if millis > 0 || key == "backoff" || key == "chunk_wait" => {
                    quote!(::core::time::Duration::from_millis(#millis))
                }
                _ => return Err(invalid(&text, "a duration above zero", r#""500ms", "90s", "2h 30m" or "3 days""#)),
            }
        }
        "compensate" => work_name(meta).map(|name| quote!(#name))?,
        "schedule" => {
            let text = text(meta, "30 2 * * *")?;
            let value = text.value();
            let cron = value.starts_with('@') || (5..=7).contains(&value.split_whitespace().count());
            if !cron && duration(value.trim_start_matches("every ")).is_none() {
                return Err(invalid(&text, "a cron expression or an interval", r#""30 2 * * *" or "10m""#));
            }
            quote!(#text)
        }
        "rate" | "group_rate" => {
            let text = text(meta, "100/min")?;
            if text.value().split_once('/').is_none_or(|(count, _)| count.trim().parse::<u32>().is_err()) {
                return Err(invalid(&text, "a rate", r#""100/min" or "5/10s""#));
            }
            quote!(#text)
        }
        "timezone" => text(meta, "Europe/Berlin").map(|text| quote!(#text))?,
        "once_per_store" => text(meta, "v1").map(|text| quote!(#text))?,
        unknown => {
            let keys = OTHERS.iter().chain(&REPEATING).chain(&GROUPS).chain(&CHUNKS);
            let nearest = keys.min_by_key(|key| strsim::damerau_levenshtein(key, unknown)).unwrap_or(&"name");
            return Err(meta.error(format!("unknown key `{unknown}`; did you mean `{nearest}`?")));
        }
    })
}

fn text(meta: &ParseNestedMeta, example: &str) -> Result<LitStr> {
    meta.value()?.parse().map_err(|error| Error::new(error.span(), format!("expected a string such as {example:?}")))
}

/// The host applies the same rule to every name; here it is only said sooner.
fn work_name(meta: &ParseNestedMeta) -> Result<LitStr> {
    let name = text(meta, "send-mail")?;
    let value = name.value();
    if value.len() > 128 || value.is_empty() || !value.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c)) {
        return Err(invalid(&name, "a valid name", "1 to 128 bytes of letters, digits, `-`, `_`, `.` and `:`"));
    }
    Ok(name)
}

fn invalid(text: &LitStr, what: &str, fix: &str) -> Error {
    Error::new(text.span(), format!("{:?} is not {what}; write {fix}", text.value()))
}

/// A bare `M` is refused, as it is by the host: the parser would read months where minutes were meant.
fn duration(text: &str) -> Option<std::time::Duration> {
    humantime::parse_duration(text).ok().filter(|_| text.split(|c: char| !c.is_alphabetic()).all(|unit| unit != "M"))
}
