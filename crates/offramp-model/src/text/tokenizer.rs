use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokenizers::ModelWrapper;

use super::class::{Class, FILL};
use super::decoder::{Decoder, steps};
use super::settings::{self, Settings};
use super::{TOKENIZER_FILE, bad, chat, is_present, read, unsupported, vocabulary};
use crate::{Error, ErrorKind};

/// At twice this, the library's regular expressions give up silently and stop cutting text into words.
const MAX_SPACES: usize = 500_000;

/// A model's own tokenizer and chat template.
pub struct Tokenizer {
    pub(super) inner: tokenizers::Tokenizer,
    pub(super) class: Class,
    pub(super) decoder: Decoder,
    pub(super) settings: Settings,
    pub(super) folder: PathBuf,
}

impl Tokenizer {
    /// Reads `tokenizer.json` in `folder`, and the files beside it that change its meaning. Each
    /// may have up to 128 MiB.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let (folder, path) = (folder.as_ref().to_owned(), folder.as_ref().join(TOKENIZER_FILE));
        let others = ["tokenizer.model", "vocab.json", "tekken.json", "tiktoken.model"];
        let other = others.iter().map(|name| folder.join(name)).find(|other| is_present(other));
        if let (false, Some(other)) = (is_present(&path), other) {
            let cause = format_args!(
                "only {TOKENIZER_FILE} is read: write one with transformers' `save_pretrained`"
            );
            return Err(Error::unsupported(cause).in_file(&other));
        }
        let text = read(&path)?;
        let (mut file, tables) = vocabulary::parse(&text).map_err(|cause| bad(&path, cause))?;
        let mut settings = Settings::read(&folder)?;
        let class = Class::of(&folder, &settings, text.contains("\"ByteLevel\""))?;
        drop(text);
        settings.gather(class, &file)?;
        class.rebuild(&mut file, &settings);
        // Settings left over from training would cut or pad the prompt.
        file.retain(|name, _| name != "padding" && name != "truncation");
        let file = Value::Object(file);
        check(&file).map_err(|cause| cause.in_file(&path))?;
        let decoder = Decoder::new(&file["decoder"]).map_err(|what| unsupported(&path, what))?;
        let mut inner = vocabulary::build(file, tables).map_err(|cause| bad(&path, cause))?;
        settings.add_tokens(class, &mut inner)?;

        // transformers ignores this for BPE, unless a second setting insists.
        let cleans = "clean_up_tokenization_spaces";
        let insists =
            settings.is_set(&format!("{cleans}_for_bpe_even_though_it_will_corrupt_output"));
        if settings.is_set(cleans)
            && (insists || !matches!(inner.get_model(), ModelWrapper::BPE(_)))
        {
            return Err(unsupported(&folder.join(settings::FILE), format_args!("{cleans:?}")));
        }
        Ok(Self { inner, class, decoder, settings, folder })
    }

    /// `text` as typed, after any start token that the model expects.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        if self.class != Class::CodeLlama {
            return self.ids(text, true);
        }
        // This class has a start token whatever the post-processor says.
        let start = self.settings.token("bos_token").and_then(|it| self.inner.token_to_id(it));
        Ok(start.into_iter().chain(self.ids(text, false)?).collect())
    }

    /// `message` as a user's turn in the model's chat template, up to where the reply begins.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>, Error> {
        self.encode_conversation(&[("user", message)])
    }

    /// `turns` in the model's chat template, up to where the reply begins. A turn is a role, such
    /// as `system`, `user` or `assistant`, and its text. There must be at least one.
    pub fn encode_conversation(&self, turns: &[(&str, &str)]) -> Result<Vec<u32>, Error> {
        if turns.is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "a conversation needs a turn"));
        }
        self.ids(&chat::render(&self.folder, &self.settings, turns)?, false)
    }

    /// How the vocabulary spells `id`. Special tokens and unknown ids have no text.
    pub(super) fn spelling(&self, id: u32) -> Option<String> {
        let added = self.inner.get_added_vocabulary();
        self.inner.id_to_token(id).filter(|token| !added.is_special_token(token))
    }

    fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        if self.class == Class::CodeLlama && text.contains(FILL) {
            return Err(Error::unsupported(format_args!("filling in at {FILL} is not supported")));
        }
        if text.split(|c: char| !c.is_whitespace()).any(|run| run.len() > MAX_SPACES) {
            let cause = format_args!(
                "a prompt passed the limit of {MAX_SPACES} bytes of white space in a row"
            );
            return Err(Error::new(ErrorKind::InvalidRequest, cause));
        }
        let encoding = self.inner.encode_fast(text, add_special_tokens);
        Ok(encoding
            .map_err(|cause| bad(&self.folder.join(TOKENIZER_FILE), cause))?
            .get_ids()
            .to_vec())
    }
}

/// Refuses what makes the tokenizers library panic, or give different ids each time.
fn check(file: &Value) -> Result<(), Error> {
    let model = &file["model"];
    let refuse = |what| Err(Error::unsupported(format_args!("{what:?} is not supported")));
    if model["dropout"].as_f64().is_some_and(|share| share > 0.0) {
        return refuse("dropout");
    }
    if model["continuing_subword_prefix"].as_str().is_some_and(|prefix| !prefix.is_empty()) {
        return refuse("continuing_subword_prefix");
    }
    if steps(&file["normalizer"], "normalizers").iter().any(|step| step["type"] == "Precompiled") {
        return refuse("Precompiled");
    }
    for step in steps(&file["post_processor"], "processors") {
        for piece in step["single"].as_array().into_iter().flatten() {
            let token = piece["SpecialToken"]["id"].as_str();
            if token.is_some_and(|it| step["special_tokens"].get(it).is_none())
                || piece["Sequence"]["id"] == "B"
            {
                return Err(Error::invalid(
                    "the post-processor names something that it does not have",
                ));
            }
        }
    }
    Ok(())
}

impl Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("folder", &self.folder).finish_non_exhaustive()
    }
}
