//! Installing a project's dependencies.
