//! One connection to PostgreSQL, speaking in the values that SQLite has too.

use std::collections::HashMap;

use postgres::types::{ToSql, Type};
use postgres::{Client, Statement};
use stowbox_model::error::{Error, ErrorKind, Result};

use crate::state::value::{Params, Row, Value};

/// Queries that are built at run time could otherwise pile up.
const MAX_STATEMENTS: usize = 256;

type Param = Box<dyn ToSql + Sync>;

pub(super) struct Connection {
    client: Client,
    statements: HashMap<String, Statement>,
}

impl Connection {
    pub(super) fn new(client: Client) -> Self {
        Self { client, statements: HashMap::new() }
    }

    pub(super) fn is_alive(&mut self) -> bool {
        self.client.check_connection().is_ok()
    }

    pub(super) fn batch(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(failed)
    }

    pub(super) fn execute(&mut self, sql: &str, params: Params) -> Result<u64> {
        let (statement, params) = self.bind(sql, params)?;
        self.client.execute(&statement, &borrowed(&params)).map_err(failed)
    }

    pub(super) fn query(&mut self, sql: &str, params: Params) -> Result<Vec<Row>> {
        let (statement, params) = self.bind(sql, params)?;
        let rows = self.client.query(&statement, &borrowed(&params)).map_err(failed)?;
        let read = |row: &postgres::Row| {
            (0..row.len()).map(|column| read_value(row, column)).collect::<Result<_>>().map(Row)
        };
        rows.iter().map(read).collect()
    }

    fn bind(&mut self, sql: &str, params: Params) -> Result<(Statement, Vec<Param>)> {
        let statement = match self.statements.get(sql) {
            Some(statement) => statement.clone(),
            None => {
                if self.statements.len() == MAX_STATEMENTS {
                    self.statements.clear();
                }
                let statement = self.client.prepare(sql).map_err(failed)?;
                self.statements.insert(sql.into(), statement.clone());
                statement
            }
        };
        let typed = params.iter().zip(statement.params());
        let params = typed.map(|(param, kind)| to_param(param.to_value(), kind)).collect();
        Ok((statement, params))
    }
}

fn borrowed(params: &[Param]) -> Vec<&(dyn ToSql + Sync)> {
    params.iter().map(|param| &**param).collect()
}

/// PostgreSQL infers each parameter's type from the query, and takes no other.
fn to_param(value: Value, kind: &Type) -> Param {
    let integer = |number: Option<i64>| -> Param {
        match *kind {
            Type::BOOL => Box::new(number.map(|number| number != 0)),
            Type::INT4 => Box::new(number.map(|number| i32::try_from(number).unwrap_or(i32::MAX))),
            _ => Box::new(number),
        }
    };
    match value {
        Value::Integer(number) => integer(Some(number)),
        Value::Text(text) => Box::new(text),
        Value::Bytes(bytes) => Box::new(bytes),
        Value::Null => match *kind {
            Type::BOOL | Type::INT4 | Type::INT8 => integer(None),
            Type::BYTEA => Box::new(None::<Vec<u8>>),
            _ => Box::new(None::<String>),
        },
    }
}

fn read_value(row: &postgres::Row, column: usize) -> Result<Value> {
    let value = match *row.columns()[column].type_() {
        Type::BOOL => row
            .try_get::<_, Option<bool>>(column)
            .map_err(failed)?
            .map(|it| Value::Integer(it.into())),
        Type::INT4 => row
            .try_get::<_, Option<i32>>(column)
            .map_err(failed)?
            .map(|it| Value::Integer(it.into())),
        Type::INT8 => row.try_get::<_, Option<i64>>(column).map_err(failed)?.map(Value::Integer),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column).map_err(failed)?.map(Value::Bytes),
        _ => row.try_get::<_, Option<String>>(column).map_err(failed)?.map(Value::Text),
    };
    Ok(value.unwrap_or(Value::Null))
}

fn failed(error: postgres::Error) -> Error {
    // The server's details quote the values of a row.
    let cause = match error.as_db_error() {
        Some(refusal) => refusal.message().to_owned(),
        None => Error::from_cause(ErrorKind::Temporary, &error, None).message,
    };
    Error::new(ErrorKind::Temporary, format_args!("the state database failed: {cause}"))
}
