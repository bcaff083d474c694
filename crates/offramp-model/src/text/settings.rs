//! `tokenizer_config.json` and its two older companions: which tokens are added, and their names.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::class::{Class, INFILLING};
use super::{bad, read_optional, unsupported};
use crate::Error;
use crate::fields::is_true;

pub(super) const FILE: &str = "tokenizer_config.json";

/// The names that every tokenizer has, in the order in which their tokens get new ids.
const USUAL: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const EXTRA: &str = "extra_special_tokens";
/// The older name of [`EXTRA`].
const ADDITIONAL: &str = "additional_special_tokens";

pub(super) struct Settings {
    path: PathBuf,
    fields: Map<String, Value>,
    /// The tokens that the files give an id. It only decides their order.
    numbered: BTreeMap<u64, Token>,
    named: Vec<(String, Token)>,
    extra: Vec<Token>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Token {
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: Option<bool>,
    special: bool,
}

impl Token {
    fn special(content: &str) -> Self {
        Self { content: content.into(), special: true, ..Self::default() }
    }

    fn parse(name: &str, value: &Value, path: &Path) -> Result<Self, Error> {
        let token = match value {
            Value::String(content) => Some(Self::special(content)),
            _ => Self::deserialize(value).ok().filter(|_| value["content"].is_string()),
        };
        token.ok_or_else(|| bad(path, format_args!("{name:?} holds something that is not a token")))
    }

    fn added(&self, is_named: bool) -> AddedToken {
        let Self { single_word, lstrip, rstrip, .. } = *self;
        let (content, special) = (self.content.clone(), self.special || is_named);
        let normalized = self.normalized.unwrap_or(!special);
        AddedToken { content, single_word, lstrip, rstrip, normalized, special }
    }
}

impl Settings {
    pub(super) fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let (fields, (numbered, named, extra)) = (read_optional(&path)?, Default::default());
        let settings = Self { path, fields, numbered, named, extra };
        let refused = ["fast_tokenizer_files", "init_inputs", "post_processor"];
        match refused.iter().find(|name| settings.is_set(name)) {
            Some(name) => Err(unsupported(&settings.path, format_args!("{name:?}"))),
            None => Ok(settings),
        }
    }

    pub(super) fn get(&self, name: &str) -> &Value {
        self.fields.get(name).unwrap_or(&Value::Null)
    }

    /// Whether Python would call the field true.
    pub(super) fn is_set(&self, name: &str) -> bool {
        is_true(self.get(name))
    }

    pub(super) fn named_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        self.named.iter().map(|(name, token)| (name.as_str(), token.content.as_str()))
    }

    pub(super) fn token(&self, name: &str) -> Option<&str> {
        self.named_tokens().find(|(known, _)| *known == name).map(|(_, token)| token)
    }

    /// Gathers the tokens of all the files. `file` is `tokenizer.json`.
    pub(super) fn gather(&mut self, class: Class, file: &Map<String, Value>) -> Result<(), Error> {
        if !self.is_set(EXTRA)
            && let Some(listed) = self.fields.remove(ADDITIONAL)
        {
            self.fields.insert(EXTRA.into(), listed);
        }
        // A model's own names for tokens, such as `image_token`.
        let mut own: Map<_, _> = self.own_names(Value::is_string).collect();
        own.extend(self.take_named_extras());
        if let (true, Value::Object(saved)) =
            (own.is_empty(), self.get("model_specific_special_tokens"))
        {
            own = saved.clone();
        }
        let mut by_text = HashMap::new();
        match self.fields.remove("added_tokens_decoder") {
            Some(listed) => {
                let listed = serde_json::from_value(listed);
                self.numbered = listed
                    .map_err(|it| bad(&self.path, format!("\"added_tokens_decoder\": {it}")))?;
            }
            None => {
                let older = self.read_special_tokens_map()?;
                own.extend(self.take_named_extras());
                for (id, token) in self.read_added_tokens(&older, file)? {
                    by_text.insert(token.content.clone(), token.clone());
                    self.numbered.insert(id, token);
                }
            }
        }
        let is_token = |value: &Value| value.is_string() || value["__type"] == "AddedToken";
        own = self.own_names(is_token).chain(own).collect();
        let mut infilling = Vec::new();
        if class == Class::CodeLlama {
            for (name, token) in INFILLING {
                if self.fields.get(name).is_some_and(|given| given != token) {
                    return Err(unsupported(&self.path, format_args!("another {name:?}")));
                }
                own.remove(name);
                infilling.push((name.to_owned(), token.into()));
            }
        }
        let (defaults, padding) = (class.default_tokens(), file.get("padding"));
        let mut named = Vec::new();
        for name in USUAL {
            let of_padding = padding.and_then(|it| it.get(name));
            let given = self.fields.get(name).or(defaults.get(name)).or(of_padding);
            named.extend(own.remove(name).or(given.cloned()).map(|value| (name.to_owned(), value)));
        }
        for (name, value) in
            named.into_iter().chain(infilling).chain(own).filter(|(_, value)| !value.is_null())
        {
            let token = Token::parse(&name, &value, &self.path)?;
            // A token that lost its id to another one still lends its options.
            let is_given = USUAL.contains(&name.as_str()) && self.fields.contains_key(&name);
            let lent = by_text.get(&token.content).filter(|_| is_given).cloned();
            self.named.push((name, lent.unwrap_or(token)));
        }
        self.extra =
            self.listed(if self.fields.contains_key(EXTRA) { EXTRA } else { ADDITIONAL })?;
        Ok(())
    }

    fn own_names(&self, is_token: fn(&Value) -> bool) -> impl Iterator<Item = (String, Value)> {
        let is_own = |name: &str| name.ends_with("_token") && !USUAL.contains(&name);
        let own = self.fields.iter().filter(move |(name, value)| is_own(name) && is_token(value));
        own.map(|(name, value)| (name.clone(), value.clone()))
    }

    fn take_named_extras(&mut self) -> Map<String, Value> {
        let named = self.get(EXTRA).as_object().cloned();
        named.inspect(|_| drop(self.fields.remove(EXTRA))).unwrap_or_default()
    }

    fn listed(&self, name: &str) -> Result<Vec<Token>, Error> {
        match self.get(name) {
            Value::Null => Ok(Vec::new()),
            Value::Array(all) => all.iter().map(|it| Token::parse(name, it, &self.path)).collect(),
            _ => Err(bad(&self.path, format_args!("{name:?} is not a list"))),
        }
    }

    /// Its fields replace those of the settings, except that it adds to a list of extra tokens.
    fn read_special_tokens_map(&mut self) -> Result<Map<String, Value>, Error> {
        let path = self.path.with_file_name("special_tokens_map.json");
        let make_special = |token: &mut Value| {
            if token.is_object() {
                (token["special"], token["__type"]) = (true.into(), "AddedToken".into());
            }
        };
        let map: Map<_, _> = read_optional(&path)?;
        for (name, mut value) in map.clone() {
            match (name.as_str(), &mut value) {
                (EXTRA, Value::Array(listed)) => {
                    listed.iter_mut().for_each(make_special);
                    listed.splice(..0, self.get(EXTRA).as_array().into_iter().flatten().cloned());
                }
                (EXTRA | ADDITIONAL, _) | (_, Value::Null) => {}
                (_, token) => Token::parse(&name, token, &path).map(|_| make_special(token))?,
            }
            self.fields.insert(name, value);
        }
        Ok(map)
    }

    /// Those of `added_tokens.json`, and then those of `tokenizer.json`.
    fn read_added_tokens(
        &self,
        older: &Map<String, Value>,
        file: &Map<String, Value>,
    ) -> Result<Vec<(u64, Token)>, Error> {
        // transformers overlooks a token here that the settings give with its options.
        let usual = USUAL.iter().filter(|&&it| self.get(it).is_string() || older.contains_key(it));
        let usual = usual.filter_map(|it| Token::parse(it, self.get(it), &self.path).ok());
        let special: HashSet<_> = usual.chain(self.listed(EXTRA)?).map(|it| it.content).collect();
        let (path, mut all) = (self.path.with_file_name("added_tokens.json"), Vec::new());
        for (content, id) in read_optional::<BTreeMap<String, u64>>(&path)? {
            let special = special.contains(&content);
            let token = Token { content, special, normalized: Some(!special), ..Token::default() };
            all.push((id, token));
        }
        let path = self.path.with_file_name(super::TOKENIZER_FILE);
        for entry in file.get("added_tokens").and_then(Value::as_array).into_iter().flatten() {
            let id = entry["id"].as_u64().ok_or_else(|| bad(&path, "an added token has no id"))?;
            all.push((id, Token::parse("added_tokens", entry, &path)?));
        }
        Ok(all)
    }

    /// Adds the gathered tokens. One that the vocabulary lacks gets the next free id.
    pub(super) fn add_tokens(
        &self,
        class: Class,
        to: &mut tokenizers::Tokenizer,
    ) -> Result<(), Error> {
        let names: HashSet<_> = self.named_tokens().map(|(_, token)| token).collect();
        let special = || self.named.iter().map(|(_, token)| token).chain(&self.extra);
        let mut known: HashSet<_> = to.get_added_vocabulary().get_vocab().keys().cloned().collect();
        known.extend(self.numbered.values().map(|token| token.content.clone()));
        // Their ids would follow the order of the fields in the file, which is not kept.
        let new_own = self.named.iter().filter(|(name, token)| {
            let is_new =
                !known.contains(&token.content) && to.token_to_id(&token.content).is_none();
            let is_infilling = class == Class::CodeLlama && INFILLING.iter().any(|it| it.0 == name);
            is_new && !USUAL.contains(&name.as_str()) && !is_infilling
        });
        if let [(first, _), (second, _), ..] = new_own.collect::<Vec<_>>()[..] {
            let what = format_args!("giving new ids to both {first:?} and {second:?}");
            return Err(unsupported(&self.path, what));
        }
        let mut seen = HashSet::new();
        let new = special().filter(|&it| !known.contains(&it.content) && seen.insert(it));
        let all = self.numbered.values().chain(new);
        let all = all.map(|token| token.added(names.contains(token.content.as_str())));
        // Qwen's class ends by resetting the options of every special token.
        let reset = special().filter(|_| class == Class::Qwen2);
        let reset = reset.map(|token| Token::special(&token.content).added(true));
        to.add_tokens(all.chain(reset)).map_err(|cause| bad(&self.path, cause))?;
        to.set_encode_special_tokens(self.is_set("split_special_tokens"));
        Ok(())
    }
}
