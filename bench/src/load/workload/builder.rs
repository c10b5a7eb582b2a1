//! Completes each [`Draft`] from the flags, compiles it and stores it in a [`TargetTable`].

use std::hash::{Hash, Hasher};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use indexmap::{IndexMap, IndexSet};

use super::Origin;
use super::defaults::Defaults;
use super::draft::Draft;
use super::names::NameTable;
use super::prototype::Prototype;
use super::rotation::{Rotation, RotationBuilder};
use super::table::{Field, TargetTable};
use super::template::{Compiler, Syntax, Usage};
use super::url_text::{has_control_character, parse_origin, split_url, take_before};
use super::varint::push_varint;
use crate::input::InputUrl;

/// How many targets get a prototype of their own, which takes about 1 KiB on each shard.
pub(super) const OWN_PROTOTYPE_COUNT: usize = 1000;

pub(super) struct TableBuilder<'a> {
    defaults: &'a Defaults,
    compiler: Compiler<'a>,
    own_prototype_count: usize,
    table: TargetTable,
    rotation: RotationBuilder,
    names: NameTable,
    /// For each prototype.
    name_ids: Vec<Option<usize>>,
    origins: IndexMap<url::Origin, Origin, RandomState>,
    header_names: IndexSet<HeaderName, RandomState>,
    /// The index of each shared prototype, by its [`PrototypeKey`].
    shared_prototypes: HashMap<Vec<u8>, usize>,
    /// By the address and length of a body that a prototype keeps alive.
    compiled_bodies: HashMap<(usize, usize, Syntax), (Usage, Option<Bytes>)>,
    key: PrototypeKey,
    patch: Vec<u8>,
}

pub(super) struct BuiltTable {
    pub(super) table: TargetTable,
    pub(super) rotation: Rotation,
    pub(super) names: Vec<String>,
    pub(super) origins: Vec<Origin>,
    pub(super) has_ignored_placeholder: bool,
}

/// Everything in which two targets must agree to share a prototype. It keeps the bytes that it is
/// given, so equal keys mean equal values.
#[derive(Default)]
struct PrototypeKey(Vec<u8>);

impl Hasher for PrototypeKey {
    fn write(&mut self, bytes: &[u8]) {
        push_varint(&mut self.0, bytes.len());
        self.0.extend_from_slice(bytes);
    }

    fn write_u8(&mut self, value: u8) {
        self.0.push(value);
    }

    fn write_usize(&mut self, value: usize) {
        push_varint(&mut self.0, value);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared by its bytes")
    }
}

/// What a draft and the flags resolve to, apart from headers, body and checks.
#[derive(Hash)]
struct Resolved<'a> {
    method: Method,
    origin_text: &'a str,
    name_id: Option<usize>,
    body_syntax: Syntax,
    /// Of the target's own patch.
    usage: Usage,
}

impl<'a> TableBuilder<'a> {
    pub(super) fn new(
        defaults: &'a Defaults,
        compiler: Compiler<'a>,
        own_prototype_count: usize,
    ) -> Self {
        Self {
            defaults,
            compiler,
            own_prototype_count,
            table: TargetTable::default(),
            rotation: RotationBuilder::default(),
            names: NameTable::default(),
            name_ids: Vec::new(),
            origins: IndexMap::default(),
            header_names: IndexSet::default(),
            shared_prototypes: HashMap::default(),
            compiled_bodies: HashMap::default(),
            key: PrototypeKey::default(),
            patch: Vec::new(),
        }
    }

    pub(super) fn reserve_for_text(&mut self, text: &str) {
        self.table.records.reserve_for_text(text);
    }

    pub(super) fn add_target(&mut self, mut draft: Draft) -> Result<()> {
        let url = std::mem::take(&mut draft.url);
        ensure!(!has_control_character(&url), "bad URL: it holds a control character");
        let (origin_text, path) = split_url(&url);
        let path = &*self.defaults.complete_path(path)?;
        let mut resolved = self.resolve(&draft, origin_text, path)?;
        let weight = draft.weight.unwrap_or(1);
        let body_length = draft.body.as_ref().or(self.defaults.body.as_ref()).map_or(0, Bytes::len);
        let declared_lengths: Vec<_> = self
            .select_headers(&draft, &CONTENT_LENGTH)
            .get_all(CONTENT_LENGTH)
            .iter()
            .cloned()
            .collect();

        let (mut patch, mut has_variable_body) = (std::mem::take(&mut self.patch), false);
        patch.clear();
        let prototype_index = if self.table.records.target_count() < self.own_prototype_count {
            self.add_prototype(draft, &resolved, path)?
        } else {
            resolved.usage =
                self.compile_field(Field::Path, path.as_bytes(), Syntax::Url, &mut patch)?;
            resolved.usage |= self.compile_headers(&draft.headers.set, true, &mut patch)?;
            draft.headers.set.values_mut().for_each(|value| *value = HeaderValue::from_static(""));
            if let Some(body) = draft.body.as_mut().filter(|_| draft.body_path.is_none()) {
                let usage =
                    self.compile_field(Field::Body, body, resolved.body_syntax, &mut patch)?;
                has_variable_body = usage.has_placeholder;
                resolved.usage |= usage;
                *body = Bytes::new();
            }
            self.find_or_add_shared_prototype(draft, &resolved)?
        };

        let prototype = &self.table.prototypes[prototype_index];
        has_variable_body |= prototype.body_code.is_some();
        validate_content_length(&declared_lengths, (!has_variable_body).then_some(body_length))?;
        self.rotation.add_target(weight, prototype.usage.reads_row)?;
        self.origins[prototype.origin_index].weight += u64::from(weight);
        self.table.records.push(prototype_index, &patch)?;
        self.patch = patch;
        Ok(())
    }

    /// Returns `None` if no target was added.
    pub(super) fn finish(mut self) -> Option<BuiltTable> {
        self.table.prototypes.first()?;
        let (names, get_name_index) = self.names.finish();
        for (prototype, name_id) in self.table.prototypes.iter_mut().zip(self.name_ids) {
            prototype.name_index = get_name_index(name_id);
        }
        let has_ignored_placeholder = self.compiler.has_ignored_placeholder();
        self.table.header_names = self.header_names.into_iter().collect();
        self.table.placeholders = self.compiler.into_placeholders();
        Some(BuiltTable {
            table: self.table,
            rotation: self.rotation.build(),
            names,
            origins: self.origins.into_values().collect(),
            has_ignored_placeholder,
        })
    }

    fn resolve<'b>(
        &mut self,
        draft: &Draft,
        origin_text: &'b str,
        path: &str,
    ) -> Result<Resolved<'b>> {
        let body = draft.body.as_ref().or(self.defaults.body.as_ref());
        let usual_method = if body.is_some() { Method::POST } else { Method::GET };
        let method =
            draft.method.clone().or_else(|| self.defaults.method.clone()).unwrap_or(usual_method);
        let name_id = match &draft.name {
            Some(name) => self.names.insert_explicit(name),
            None => self.names.insert_default(&method, take_before(path, b'?')),
        };
        let body_syntax =
            body.filter(|_| self.compiler.is_enabled()).map_or(Syntax::Text, |body| {
                Syntax::for_body(self.select_headers(draft, &CONTENT_TYPE).get(CONTENT_TYPE), body)
            });
        Ok(Resolved { method, origin_text, name_id, body_syntax, usage: Usage::default() })
    }

    /// The target's headers if it sets or removes `name`, and otherwise those of the flags.
    fn select_headers<'b>(&'b self, draft: &'b Draft, name: &HeaderName) -> &'b HeaderMap {
        let is_own = draft.headers.set.contains_key(name) || draft.headers.removed.contains(name);
        if is_own { &draft.headers.set } else { &self.defaults.headers.set }
    }

    /// `draft` has no text left that its patch holds.
    fn find_or_add_shared_prototype(
        &mut self,
        draft: Draft,
        resolved: &Resolved<'_>,
    ) -> Result<usize> {
        let Draft { headers, body, body_path, checks, .. } = &draft;
        self.key.0.clear();
        (resolved, &headers.removed, &headers.spellings, body.is_some(), checks)
            .hash(&mut self.key);
        // The `Hash` of a path ignores some of its bytes.
        body_path.as_ref().map(|path| path.as_os_str()).hash(&mut self.key);
        headers.set.keys().for_each(|name| name.as_str().hash(&mut self.key));
        if let Some(&index) = self.shared_prototypes.get(&self.key.0) {
            return Ok(index);
        }
        let index = self.add_prototype(draft, resolved, "")?;
        self.shared_prototypes.insert(self.key.0.clone(), index);
        Ok(index)
    }

    fn add_prototype(
        &mut self,
        draft: Draft,
        resolved: &Resolved<'_>,
        path: &str,
    ) -> Result<usize> {
        let origin_text = match resolved.origin_text {
            "" => split_url(&self.defaults.url).0,
            text => text,
        };
        ensure!(!origin_text.is_empty(), "a bare path needs a URL on the command line");
        let InputUrl { text: origin_text, parsed: url } = parse_origin(origin_text)?;
        let origin = self.origins.entry(url.origin());
        let origin_index = origin.index();
        origin.or_insert(Origin { url, weight: 0 });
        let checks = draft.checks.inherit(&self.defaults.checks);
        ensure!(
            !(self.compiler.is_enabled() && checks.has_placeholder()),
            "a check contains {{{{, but placeholders are expanded only in the URL, headers and body"
        );

        let mut patch = Vec::new();
        let mut usage =
            self.compile_field(Field::Path, path.as_bytes(), Syntax::Url, &mut patch)?;
        let has_variable_path = usage.has_placeholder || path.is_empty();
        if !usage.has_placeholder {
            patch.clear();
        }
        let headers = self.defaults.headers.merge(draft.headers);
        usage |= self.compile_headers(&headers.set, false, &mut patch)?;
        let body = draft.body.or_else(|| self.defaults.body.clone());
        let compiled = body.as_ref().map(|body| self.compile_body(body, resolved.body_syntax));
        let (body_usage, body_code) = compiled.transpose()?.unwrap_or_default();
        usage |= body_usage;
        usage |= resolved.usage;
        self.name_ids.push(resolved.name_id);
        self.table.prototypes.push(Prototype {
            method: resolved.method.clone(),
            origin_text,
            path: path.to_owned(),
            has_variable_path,
            headers,
            body,
            checks,
            weight: draft.weight,
            patch,
            body_code,
            usage,
            name_index: 0,
            origin_index,
        });
        Ok(self.table.prototypes.len() - 1)
    }

    fn compile_field(
        &mut self,
        field: Field,
        text: &[u8],
        syntax: Syntax,
        patch: &mut Vec<u8>,
    ) -> Result<Usage> {
        push_varint(patch, field.encode());
        self.compiler.compile(text, syntax, patch).with_context(|| match field {
            Field::Path => "in the URL".to_owned(),
            Field::Body => "in the body".to_owned(),
            Field::Header { name_index, .. } => {
                format!("in the header {}", self.header_names[name_index])
            }
        })
    }

    /// Compiles the headers that have a placeholder, and with `keeps_constants` the others too.
    fn compile_headers(
        &mut self,
        headers: &HeaderMap,
        keeps_constants: bool,
        patch: &mut Vec<u8>,
    ) -> Result<Usage> {
        let mut total_usage = Usage::default();
        for name in headers.keys() {
            let (start, mut usage) = (patch.len(), Usage::default());
            let name_index = self.header_names.insert_full(name.clone()).0;
            for (index, value) in headers.get_all(name).iter().enumerate() {
                let field = Field::Header { name_index, is_first: index == 0 };
                usage |=
                    self.compile_field(field, value.as_bytes(), Syntax::for_header(name), patch)?;
            }
            if !usage.has_placeholder && !keeps_constants {
                patch.truncate(start);
            }
            total_usage |= usage;
        }
        Ok(total_usage)
    }

    /// Returns code only if `body` has a placeholder.
    fn compile_body(&mut self, body: &Bytes, syntax: Syntax) -> Result<(Usage, Option<Bytes>)> {
        let key = (body.as_ptr().addr(), body.len(), syntax);
        if !self.compiled_bodies.contains_key(&key) {
            // Compiling copies the text, which a large constant body does not need.
            let text = if memchr::memmem::find(body, b"{{").is_some() { &body[..] } else { b"" };
            let mut code = Vec::new();
            let usage = self.compiler.compile(text, syntax, &mut code).context("in the body")?;
            self.compiled_bodies.insert(key, (usage, usage.has_placeholder.then(|| code.into())));
        }
        Ok(self.compiled_bodies[&key].clone())
    }
}

/// The client would refuse a wrong length too, but in mid-run and with no line to name.
/// `body_length` is `None` if it varies.
fn validate_content_length(declared: &[HeaderValue], body_length: Option<usize>) -> Result<()> {
    declared.iter().try_for_each(|value| {
        let length =
            body_length.context("a body with placeholders cannot have a Content-Length header")?;
        ensure!(
            value.to_str().is_ok_and(|text| text.parse() == Ok(length)),
            "this target's Content-Length is not its body's length, which is {length}"
        );
        Ok(())
    })
}
