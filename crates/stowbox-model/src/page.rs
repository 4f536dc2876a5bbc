//! Lists that come a page at a time.

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::names::WorkspaceName;
use super::record::State;

const DEFAULT_LIMIT: usize = 100;
const LARGEST_LIMIT: usize = 1000;

/// Which page of a list is wanted.
#[derive(Debug, Clone, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to return. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// One page of a list.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    /// Its items.
    pub items: Vec<T>,
    /// The `cursor` of the next page, if there is one.
    pub next: Option<String>,
}

impl Paging {
    /// Returns the page's size.
    pub fn size(&self) -> Result<usize> {
        Some(self.limit.unwrap_or(DEFAULT_LIMIT))
            .filter(|limit| (1..=LARGEST_LIMIT).contains(limit))
            .ok_or_else(|| Error::invalid(format_args!("limit must be from 1 to {LARGEST_LIMIT}")))
    }

    /// Returns this page of a whole list, in the order of `key`, which no two items share.
    pub fn of<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Result<Page<T>> {
        items.retain(|item| self.cursor.as_ref().is_none_or(|cursor| key(item) > *cursor));
        items.sort_by_cached_key(&key);
        self.first_of(items, key)
    }

    /// Returns this page of a whole list, in the order that it has. No two items share a `key`.
    pub fn in_order<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Result<Page<T>> {
        if let Some(cursor) = &self.cursor {
            let last = items.iter().position(|item| key(item) == *cursor).ok_or_else(|| {
                Error::invalid("the cursor is not in the list")
                    .with_hint("Start again from the first page.")
            })?;
            items.drain(..=last);
        }
        self.first_of(items, key)
    }

    /// Says whether the caller asked for pages, where a list is whole by default.
    pub fn is_asked_for(&self) -> bool {
        self.limit.is_some() || self.cursor.is_some()
    }

    /// Returns the page that `items` start. There is a next one if they are more than a page.
    pub fn first_of<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Result<Page<T>> {
        let has_more = items.len() > self.size()?;
        items.truncate(self.size()?);
        Ok(Page { next: items.last().filter(|_| has_more).map(key), items })
    }
}

/// Which runs to list. What is left out selects all.
#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    /// The runs in one of these states.
    pub states: Vec<State>,
    /// The runs of this project.
    pub project: Option<String>,
    /// The runs on this workspace.
    pub workspace: Option<WorkspaceName>,
}
