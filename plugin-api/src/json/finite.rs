//! Writes a user's value as JSON. serde_json writes NaN and the infinities as `null`, which would arrive as `None`.

use std::fmt;

use serde::{Serialize, Serializer, ser};
use serde_json::value::RawValue;

pub(crate) fn write(value: &(impl Serialize + ?Sized)) -> Result<Box<RawValue>, String> {
    let json = serde_json::value::to_raw_value(value).map_err(|error| error.to_string())?;
    if json.get().contains("null") && matches!(value.serialize(Search), Err(Stop::NotFinite)) {
        return Err("it has a number that is NaN or infinite; give a finite one, or an `Option`".into());
    }
    Ok(json)
}

/// Goes through a value, and writes nothing.
struct Search;

#[derive(Debug)]
enum Stop {
    NotFinite,
    /// The value has been written once, so this is one that can be written only once, such as an iterator.
    Refused,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Stop {}

impl ser::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Refused
    }
}

/// Methods that have nothing to look at, and give `$answer`.
macro_rules! pass {
    ($answer:expr => $kind:ty: $($method:ident($($argument:ty),*))*) => {
        $(fn $method(self, $(_: $argument),*) -> Result<$kind, Stop> { Ok($answer) })*
    };
}

/// Methods that look into the value which is their last argument.
macro_rules! enter {
    ($receiver:ty: $($method:ident($($argument:ty),*))*) => {
        $(fn $method<T: Serialize + ?Sized>(self: $receiver, $(_: $argument,)* value: &T) -> Result<(), Stop> {
            value.serialize(Search)
        })*
    };
}

macro_rules! compound {
    ($($name:ident { $($methods:tt)* })*) => {
        $(impl ser::$name for Search {
            type Ok = ();
            type Error = Stop;

            enter!(&mut Self: $($methods)*);
            pass!(() => (): end());
        })*
    };
}

impl Serializer for Search {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, number: f32) -> Result<(), Stop> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<(), Stop> {
        if number.is_finite() { Ok(()) } else { Err(Stop::NotFinite) }
    }

    pass!(() => ():
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    );
    pass!(Search => Self:
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_struct(&'static str, usize) serialize_struct_variant(&'static str, u32, &'static str, usize)
        serialize_tuple_struct(&'static str, usize) serialize_tuple_variant(&'static str, u32, &'static str, usize)
    );
    enter!(Self:
        serialize_some() serialize_newtype_struct(&'static str) serialize_newtype_variant(&'static str, u32, &'static str)
    );
}

compound! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Serialize;

    use super::write;

    #[derive(Serialize)]
    enum Reading {
        Taken { by: BTreeMap<&'static str, Vec<(u128, Option<f32>)>> },
    }

    #[test]
    fn a_number_that_json_lacks_is_refused_wherever_it_stands() {
        let reading = |number| Reading::Taken { by: [("a", vec![(1, None), (2, Some(number))])].into() };
        assert_eq!(write(&reading(0.5)).unwrap().get(), r#"{"Taken":{"by":{"a":[[1,null],[2,0.5]]}}}"#);
        for number in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(write(&reading(number)).unwrap_err().contains("NaN or infinite"));
        }
    }
}
