//! The front ends that programs talk to: REST, the E2B API, MCP and the dashboard.

#![forbid(unsafe_code)]
