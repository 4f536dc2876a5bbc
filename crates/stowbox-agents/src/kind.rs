//! The one list of agents, from which every other derives.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Calls the macro `$define` with every agent, as `Type(module, "Title")`.
///
/// `agents::module::Type` implements the `Agent` trait. The module's name is the name that users
/// type, and must be the type's name in lower case, which is how an agent is serialized.
macro_rules! with_agents {
    ($define:ident) => {
        $define! {
            /// Anthropic's Claude Code.
            Claude(claude, "Claude Code"),
            /// OpenAI's Codex.
            Codex(codex, "Codex"),
            /// OpenCode.
            OpenCode(opencode, "OpenCode"),
            /// Pi.
            Pi(pi, "Pi"),
        }
    };
}
pub(crate) use with_agents;

macro_rules! define_kind {
    ($($(#[$doc:meta])* $kind:ident($name:ident, $title:literal),)*) => {
        /// A coding agent.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum AgentKind {
            $($(#[$doc])* $kind,)*
        }

        impl AgentKind {
            /// Every agent's name.
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// Every agent.
            pub const ALL: [Self; Self::NAMES.len()] = [$(Self::$kind),*];

            /// The name that its makers use, such as `Claude Code`.
            pub fn title(self) -> &'static str {
                match self {
                    $(Self::$kind => $title,)*
                }
            }
        }
    };
}
with_agents!(define_kind);

impl AgentKind {
    /// The name that users type.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Returns every name as `a, b or c`, for help and hints.
    pub fn choices() -> String {
        let (others, last) = Self::NAMES.split_at(Self::NAMES.len() - 1);
        format!("{} or {}", others.join(", "), last[0])
    }
}

impl fmt::Display for AgentKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_agent_is_serialized_under_the_name_that_users_type() {
        for kind in AgentKind::ALL {
            assert_eq!(serde_json::json!(kind), kind.name());
            assert_eq!(kind.name().parse::<AgentKind>().unwrap(), kind);
        }
    }
}
