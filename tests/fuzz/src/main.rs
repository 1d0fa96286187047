//! Hands libFuzzer's inputs to the parser that `PARSER` names.

#![no_main]

static PARSER: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| std::env::var("PARSER").expect("no PARSER"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| match PARSER.as_str() {
    "amqp" => workrole_amqp::fuzz::check(input),
    parser => workrole::fuzz::check(parser, input),
});
