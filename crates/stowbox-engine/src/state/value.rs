//! The values that both databases take and give.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::record::{Record, State};
use stowbox_model::stored_record;

/// The parameters of a query: `$1`, `$2` and so on.
pub(crate) type Params<'a> = &'a [&'a dyn ToValue];

/// Makes [`Params`] of values of any types.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$(&$value as &dyn $crate::state::value::ToValue),*] };
}
pub(crate) use params;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// One row of a query's result.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Row(pub(in crate::state) Vec<Value>);

impl Row {
    pub(crate) fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        self.0.get(column).and_then(T::from_value).ok_or_else(|| unexpected(column))
    }

    pub(crate) fn record(&self, column: usize) -> Result<Record> {
        stored_record::from_json(&self.get::<String>(column)?)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        match self.0.get(column) {
            Some(Value::Text(text)) => serde_json::from_str(text).cannot("read a record"),
            _ => Err(unexpected(column)),
        }
    }
}

pub(super) fn unexpected(column: usize) -> Error {
    let message = format!("the state database gave a value of the wrong type in column {column}");
    Error::new(ErrorKind::Failed, message)
}

pub(crate) trait ToValue {
    fn to_value(&self) -> Value;
}

macro_rules! to_value {
    ($($type:ty: |$it:ident| $value:expr;)*) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                let $it = self;
                $value
            }
        }
    )*};
}

to_value! {
    Value: |it| it.clone();
    // PostgreSQL refuses a NUL in text, where a lookup should just find nothing.
    str: |it| Value::Text(it.replace('\0', "\u{fffd}"));
    String: |it| it.as_str().to_value();
    RunId: |it| it.as_str().to_value();
    WorkspaceName: |it| it.as_str().to_value();
    State: |it| it.as_str().to_value();
    [u8]: |it| Value::Bytes(it.to_vec());
    Vec<u8>: |it| Value::Bytes(it.clone());
    i64: |it| Value::Integer(*it);
    u32: |it| Value::Integer((*it).into());
    bool: |it| Value::Integer((*it).into());
    u64: |it| Value::Integer((*it).try_into().unwrap_or(i64::MAX));
    usize: |it| Value::Integer((*it).try_into().unwrap_or(i64::MAX));
    Timestamp: |it| Value::Integer(it.as_microsecond());
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        (**self).to_value()
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

pub(crate) trait FromValue: Sized {
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty: $variant:ident($it:ident) => $value:expr;)*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                if let Value::$variant($it) = value { $value } else { None }
            }
        }
    )*};
}

from_value! {
    String: Text(it) => Some(it.clone());
    RunId: Text(it) => Some(RunId(it.clone()));
    Vec<u8>: Bytes(it) => Some(it.clone());
    i64: Integer(it) => Some(*it);
    u32: Integer(it) => (*it).try_into().ok();
    u64: Integer(it) => (*it).try_into().ok();
    bool: Integer(it) => Some(*it != 0);
    Timestamp: Integer(it) => Timestamp::from_microsecond(*it).ok();
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}
