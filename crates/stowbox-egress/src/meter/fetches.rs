//! Finds what a model request asks its provider to fetch, search or call.
//!
//! One walk serves every API, since gateways take each other's fields. It is an allowlist of the
//! tools that reach no network, and the fields that hold only text for the model. A URL in any
//! other field counts as one that the provider will fetch.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Error, Result};
use url::{Position, Url};

use crate::Destination;

/// Each level reads its part of the body again, so this bounds the work.
const MAX_DEPTH: usize = 16;
const MAX_FIELDS: usize = 256;
const MAX_FETCHES: usize = 1024;

/// Fields that no provider acts on: prose, schemas, and the arguments and results of past calls.
/// Like every name here, they are in the form of [`normalize`].
const INERT_FIELDS: &str = "annotations args arguments citations clientmetadata context \
    description format functiondeclarations inputexamples inputschema instructions jsonschema \
    metadata outputschema parameters reasoning reasoningcontent reasoningdetails refusal response \
    responsejsonschema responseschema schema stop stopsequences summary text thinking title";
/// Fields that are prose if they are a string, and otherwise hold parts.
const PROSE_FIELDS: &str = "content input output system";
/// Tools that the client runs, or that the provider runs with no network. A version may follow.
const OFFLINE_TOOLS: &str = "advisor applypatch bash codeexecution computer computeruse \
    computerusepreview custom filesearch function imagegeneration localshell mcptoolset memory \
    namespace texteditor toolsearch toolsearchtool toolsearchtoolbm toolsearchtoolregex";
/// The only fields that a tool without a type may have: Gemini's tools are known by their fields.
const UNTYPED_TOOL_FIELDS: &str = "codeexecution functiondeclarations";
/// OpenRouter's plugins that reach no network.
const OFFLINE_PLUGINS: &str = "contextcompression fileparser responsehealing";
/// Fields that turn a provider's own search on.
const SEARCH_FIELDS: &str = "compoundcustom connectors datasources enablesearch \
    searchparameters searchsettings websearch websearchoptions";
/// Parts of the names of models that search or browse by themselves.
const ONLINE_MODELS: [&str; 6] =
    [":online", "-search-", "deep-research", "perplexity/", "groq/compound", "compound-beta"];

/// A network access that a request asks its provider to make.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fetch {
    Host(Destination),
    /// Any host that the model or the provider chooses. The text names the feature, for the error.
    Anywhere(&'static str),
}

/// The network accesses that one request asks for.
#[derive(Default)]
pub(crate) struct Fetches<'a> {
    /// The accesses that the request cannot do without.
    pub(crate) required: Vec<Fetch>,
    /// The request's tool list, if its web tools can be removed from it.
    pub(crate) optional_tools: Option<OptionalTools<'a>>,
}

/// A tool list that has web tools among others.
pub(crate) struct OptionalTools<'a> {
    list: &'a RawValue,
    others: String,
}

impl OptionalTools<'_> {
    /// Returns `body`, which contains the list, without the web tools.
    pub(crate) fn remove_from(&self, body: &[u8]) -> Vec<u8> {
        let start = self.list.get().as_ptr().addr() - body.as_ptr().addr();
        let rest = &body[start + self.list.get().len()..];
        [&body[..start], b"[", self.others.as_bytes(), b"]", rest].concat()
    }
}

type RawObject<'a> = BTreeMap<String, &'a RawValue>;

impl<'a> Fetches<'a> {
    /// Parses a request body. Fails on one that a provider might read differently.
    pub(crate) fn in_request(body: &'a [u8]) -> Result<Self> {
        let mut fetches = Self::default();
        if !body.is_empty() {
            fetches.read_object(&object(serde_json::from_slice(body)?)?, 0)?;
        }
        Ok(fetches)
    }

    fn read_object(&mut self, fields: &RawObject<'a>, depth: usize) -> Result<()> {
        let kind = string(fields, "type");
        for (name, &value) in fields {
            match name.as_str() {
                _ if matches!(value.get(), "null" | "false") => {}
                name if lists(INERT_FIELDS, name) || is_history(&kind, name) => {}
                name if lists(PROSE_FIELDS, name) && is_string(value) => {}
                name if lists(SEARCH_FIELDS, name) => self.add(Fetch::Anywhere("a web search"))?,
                "tools" => {
                    // A request with a `tool_choice` may need the tool that would be removed.
                    let choice = fields.get("toolchoice");
                    let is_free = choice.is_none_or(|choice| {
                        let kind = object(choice).map(|choice| string(&choice, "type"));
                        choice.get() == "\"auto\"" || kind.is_ok_and(|kind| kind == "auto")
                    });
                    self.read_tools(value, depth, depth == 0 && is_free)?;
                }
                "plugins" => each(value, |plugin| {
                    let fields = object(plugin)?;
                    let is_off = fields.get("enabled").is_some_and(|it| it.get() == "false");
                    if !is_off && !lists(OFFLINE_PLUGINS, &normalize(&string(&fields, "id"))) {
                        self.add(Fetch::Anywhere("a plugin"))?;
                    }
                    self.read(name, plugin, depth + 1)
                })?,
                _ => self.read(name, value, depth + 1)?,
            }
        }
        Ok(())
    }

    fn read(&mut self, name: &str, value: &'a RawValue, depth: usize) -> Result<()> {
        match value.get().as_bytes().first() {
            _ if depth > MAX_DEPTH => Err(Error::custom("it is nested too deeply")),
            Some(b'{') => self.read_object(&object(value)?, depth),
            Some(b'[') => each(value, |item| self.read(name, item, depth + 1)),
            Some(b'"') if !lists(PROSE_FIELDS, name) => {
                let text: String = serde_json::from_str(value.get())?;
                fetch_in(name, &text).map_or(Ok(()), |fetch| self.add(fetch))
            }
            _ => Ok(()),
        }
    }

    fn read_tools(&mut self, list: &'a RawValue, depth: usize, may_remove: bool) -> Result<()> {
        let (mut others, mut reaches_anywhere) = (String::new(), false);
        each(list, |tool| {
            if !is_bounded(&object(tool)?) {
                reaches_anywhere = true;
                return Ok(());
            }
            if may_remove {
                others.extend([if others.is_empty() { "" } else { "," }, tool.get()]);
            }
            self.read("tool", tool, depth + 1)
        })?;
        match reaches_anywhere {
            true if others.is_empty() => {
                self.add(Fetch::Anywhere("a tool that reaches the web"))?
            }
            true => self.optional_tools = Some(OptionalTools { list, others }),
            false => {}
        }
        Ok(())
    }

    fn add(&mut self, fetch: Fetch) -> Result<()> {
        if self.required.len() == MAX_FETCHES {
            return Err(Error::custom("it names too many hosts"));
        }
        if !self.required.contains(&fetch) {
            self.required.push(fetch);
        }
        Ok(())
    }
}

/// Returns whether a tool reaches no host, or only the URLs written in it.
fn is_bounded(tool: &RawObject) -> bool {
    let has = |name: &str| tool.get(name).is_some_and(|value| value.get() != "null");
    let inner = |name: &str| tool.get(name).and_then(|value| object(value).ok());
    match normalize(&string(tool, "type")).trim_end_matches(|it: char| it.is_ascii_digit()) {
        "" if has("inputschema") => true,
        "" => tool.keys().all(|name| lists(UNTYPED_TOOL_FIELDS, name)),
        "mcp" => has("serverurl") && !has("connectorid"),
        "shell" if !has("environment") => true,
        "shell" => inner("environment").is_some_and(|it| string(&it, "type") == "local"),
        "codeinterpreter" => inner("container")
            .is_some_and(|it| string(&it, "type") == "auto" && !it.contains_key("networkpolicy")),
        kind => lists(OFFLINE_TOOLS, kind),
    }
}

/// Returns whether a field of a part of this type only repeats what has been said or fetched.
fn is_history(kind: &str, name: &str) -> bool {
    match name {
        "input" => kind.ends_with("tool_use"),
        "data" => kind == "text",
        "action" | "results" => kind.ends_with("_call"),
        "url" => matches!(kind, "web_search_result" | "web_fetch_result"),
        "source" => kind == "search_result",
        _ => false,
    }
}

/// Returns what the string in the field `name` makes a provider reach.
fn fetch_in(name: &str, text: &str) -> Option<Fetch> {
    if matches!(name, "model" | "models") {
        let model = text.to_ascii_lowercase();
        let is_online = ONLINE_MODELS.iter().any(|part| model.contains(part));
        return is_online.then_some(Fetch::Anywhere("a model that searches the web"));
    }
    if text.is_empty() || text.starts_with("data:") {
        return None;
    }
    let url = Url::parse(text).ok().filter(Url::has_host);
    if url.is_none() && !name.ends_with("url") && !name.ends_with("uri") {
        return None;
    }
    let destination = url.and_then(|url| plain_destination(&url, text));
    Some(destination.map_or(Fetch::Anywhere("a URL whose host is unclear"), Fetch::Host))
}

/// Returns a URL's host if `text` spells it so plainly that every parser finds the same one.
fn plain_destination(url: &Url, text: &str) -> Option<Destination> {
    let (host, port) = (url.host_str()?, url.port_or_known_default()?);
    let written = text.split_inclusive(['/', '?', '#']).take(3).collect::<String>();
    let written = written.trim_end_matches(['/', '?', '#']);
    let origin = format!("{}{host}", &url[..Position::BeforeUsername]);
    let is_plain = [format!("{origin}:{port}"), origin].contains(&written.to_ascii_lowercase());
    Destination::parse(host, Some(port)).ok().filter(|_| is_plain)
}

fn lists(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == name)
}

/// Servers take `file_uri`, `fileUri` and `FILE_URI` for one name. Go's also fold `ſ` and `K`.
fn normalize(name: &str) -> String {
    name.replace(['_', '-'], "").to_uppercase().to_lowercase()
}

fn is_string(value: &RawValue) -> bool {
    value.get().starts_with('"')
}

/// Returns a field's text, which is empty if it has none.
fn string(fields: &RawObject, name: &str) -> String {
    fields.get(name).and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
}

/// Parses an object's fields. Duplicate names are refused, since servers differ on which counts.
fn object(value: &RawValue) -> Result<RawObject<'_>> {
    struct ObjectVisitor;
    impl<'a> Visitor<'a> for ObjectVisitor {
        type Value = RawObject<'a>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(
            self,
            mut map: A,
        ) -> std::result::Result<RawObject<'a>, A::Error> {
            let mut fields = RawObject::new();
            while let Some((name, value)) = map.next_entry::<String, _>()? {
                if fields.insert(normalize(&name), value).is_some() {
                    return Err(A::Error::custom(format_args!(
                        "it has the field {name:.40} twice"
                    )));
                }
                if fields.len() > MAX_FIELDS {
                    return Err(A::Error::custom("an object has too many fields"));
                }
            }
            Ok(fields)
        }
    }
    Deserializer::from_str(value.get()).deserialize_map(ObjectVisitor)
}

/// Visits a list's items without collecting them, since there may be millions.
fn each<'a>(list: &'a RawValue, mut visit: impl FnMut(&'a RawValue) -> Result<()>) -> Result<()> {
    struct Items<'v, 'a>(&'v mut dyn FnMut(&'a RawValue) -> Result<()>);
    impl<'a> Visitor<'a> for Items<'_, 'a> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> std::result::Result<(), A::Error> {
            while let Some(item) = items.next_element()? {
                self.0(item).map_err(A::Error::custom)?;
            }
            Ok(())
        }
    }
    Deserializer::from_str(list.get()).deserialize_seq(Items(&mut visit))
}
