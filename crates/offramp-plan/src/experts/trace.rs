use std::collections::HashMap;

use serde::Deserialize;

use super::{Expert, ExpertCache, ExpertPolicy};
use crate::error::require;
use crate::{Error, ErrorKind};

const MAX_LINE_BYTES: usize = 16 << 20;
/// A step takes time for each layer and for each expert of its own, so both are limited.
pub(super) const MAX_LAYERS: usize = 1024;
pub(super) const MAX_EXPERTS: usize = 4096;

/// The experts that a model's routers chose, token by token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpertTrace {
    /// The experts of every step, which is one layer of one token.
    chosen: Vec<u16>,
    /// Where each step starts in `chosen`, and where the last ends.
    starts: Vec<usize>,
    /// How many experts of each layer are ever chosen. They are numbered by their first use.
    sizes: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with experts")]
struct Line {
    experts: Vec<Vec<u64>>,
}

/// Adds steps to a trace, and numbers their experts.
pub(super) struct Recorder {
    trace: ExpertTrace,
    numbers: HashMap<(usize, u64), u16>,
}

impl Recorder {
    pub(super) fn new(layers: usize) -> Self {
        let trace = ExpertTrace { chosen: Vec::new(), starts: vec![0], sizes: vec![0; layers] };
        Self { trace, numbers: HashMap::new() }
    }

    /// Adds the step of the layer whose turn it is.
    pub(super) fn add(&mut self, ids: impl IntoIterator<Item = u64>) -> Result<(), Error> {
        let ExpertTrace { chosen, starts, sizes } = &mut self.trace;
        let layer = (starts.len() - 1) % sizes.len();
        let (start, size) = (chosen.len(), &mut sizes[layer]);
        for id in ids {
            let number = *self.numbers.entry((layer, id)).or_insert(*size as u16);
            *size = (*size).max(usize::from(number) + 1);
            require!(
                *size <= MAX_EXPERTS,
                InvalidData,
                "layer {layer} has more than the limit of {MAX_EXPERTS} different experts"
            );
            chosen.push(number);
        }
        chosen[start..].sort_unstable();
        starts.push(chosen.len());
        Ok(())
    }

    pub(super) fn finish(self) -> ExpertTrace {
        self.trace
    }
}

impl ExpertTrace {
    /// Parses one token a line: `{"experts": [[those chosen in layer 0], [in layer 1], ...]}`.
    ///
    /// Experts are whole numbers, and a layer without any has an empty list. Other fields and blank
    /// lines are ignored. The limits are 16 MiB a line, 1,024 layers and 4,096 experts a layer.
    pub fn from_json_lines(text: &str) -> Result<Self, Error> {
        let mut recorder = None;
        for (line, number) in text.lines().zip(1u64..) {
            // Files that were joined have a byte-order mark each.
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if !line.is_empty() {
                add_line(&mut recorder, line).map_err(|cause| {
                    Error::new(ErrorKind::InvalidData, format!("line {number}: {cause}"))
                })?;
            }
        }
        let trace = recorder.map(Recorder::finish).filter(|trace| !trace.chosen.is_empty());
        trace.ok_or_else(|| Error::new(ErrorKind::InvalidData, "the trace chooses no experts"))
    }

    /// Its tokens.
    pub fn tokens(&self) -> usize {
        (self.starts.len() - 1) / self.sizes.len()
    }

    /// How many experts of each layer it ever chooses. A cache of their sum evicts nothing.
    pub fn experts_by_layer(&self) -> &[usize] {
        &self.sizes
    }

    /// How many experts each token uses. One that a layer names twice counts once.
    pub fn uses_by_token(&self) -> Vec<usize> {
        let uses = |token| self.steps(token).map(|step| distinct(step).count()).sum();
        (0..self.tokens()).map(uses).collect()
    }

    /// The most experts that one layer uses at once, which is the least capacity that can replay it.
    pub fn least_capacity(&self) -> usize {
        let steps = (0..self.tokens()).flat_map(|token| self.steps(token));
        steps.map(|step| distinct(step).count()).max().unwrap_or(0)
    }

    /// The trace of a batch: this one is cut into so many equal stretches, which decode side by side.
    /// Each token of the result is one pass of the batch. It fails if a stretch would be empty.
    pub fn batched(&self, sequences: usize) -> Result<Self, Error> {
        let (tokens, layers) = (self.tokens(), self.sizes.len());
        require!(
            (1..=tokens).contains(&sequences),
            InvalidData,
            "a trace of {tokens} tokens cannot be cut into {sequences} sequences"
        );
        let (mut recorder, passes) = (Recorder::new(layers), tokens / sequences);
        for step in 0..passes * layers {
            let steps = (0..sequences).map(|sequence| self.step(sequence * passes * layers + step));
            recorder.add(steps.flatten().map(|&index| index.into()))?;
        }
        Ok(recorder.finish())
    }

    /// How many of each token's experts are in a cache that starts empty, has room for `capacity`
    /// and follows the default policy. A layer's experts are held together while it computes.
    pub fn replay(&self, capacity: usize) -> Result<Vec<usize>, Error> {
        self.replay_on(ExpertCache::new(1), capacity)
    }

    /// The same with another policy.
    pub fn replay_with(
        &self,
        capacity: usize,
        policy: impl ExpertPolicy + 'static,
    ) -> Result<Vec<usize>, Error> {
        self.replay_on(ExpertCache::with_policy(1, Box::new(policy)), capacity)
    }

    fn replay_on(&self, mut cache: ExpertCache, capacity: usize) -> Result<Vec<usize>, Error> {
        let least = self.least_capacity();
        require!(
            capacity >= least,
            BudgetTooSmall,
            "a capacity of {capacity} cannot hold the experts that one layer uses at once: the least is {least}"
        );
        self.sizes.iter().for_each(|&size| _ = cache.add_layer(size));
        let mut is_held = Vec::from_iter(self.sizes.iter().map(|&size| vec![false; size]));
        let (mut hits, mut chosen, mut room) = (vec![0; self.tokens()], Vec::new(), capacity);
        for (token, hits) in hits.iter_mut().enumerate() {
            for (layer, step) in self.steps(token).enumerate() {
                chosen.clear();
                chosen.extend(step.iter().map(|&index| usize::from(index)));
                cache.route(layer, &chosen);
                let is_unused =
                    |it: Expert| it.layer != layer || chosen.binary_search(&it.index).is_err();
                for index in distinct(step) {
                    if is_held[layer][index] {
                        *hits += 1;
                        continue;
                    }
                    if room == 0 {
                        let victim = cache.victim(0, is_unused).expect("a layer's choice fits");
                        cache.remove(0, victim);
                        is_held[victim.layer][victim.index] = false;
                    }
                    cache.insert(0, Expert { layer, index });
                    (is_held[layer][index], room) = (true, room.saturating_sub(1));
                }
            }
        }
        Ok(hits)
    }

    fn step(&self, step: usize) -> &[u16] {
        &self.chosen[self.starts[step]..self.starts[step + 1]]
    }

    fn steps(&self, token: usize) -> impl Iterator<Item = &[u16]> {
        let layers = self.sizes.len();
        (token * layers..(token + 1) * layers).map(|step| self.step(step))
    }
}

fn distinct(step: &[u16]) -> impl Iterator<Item = usize> {
    step.chunk_by(|a, b| a == b).map(|run| run[0].into())
}

fn add_line(recorder: &mut Option<Recorder>, line: &str) -> Result<(), Error> {
    require!(line.len() <= MAX_LINE_BYTES, InvalidData, "it is longer than the limit of 16 MiB");
    let Line { experts } = serde_json::from_str(line).map_err(|cause| {
        let cause = cause.to_string().replace(" at line 1 column", " at column");
        let form = r#"a line is one token, such as {"experts": [[3, 17], [0, 9]]}"#;
        Error::new(ErrorKind::InvalidData, format!("{cause}; {form}"))
    })?;
    let layers = experts.len();
    require!(
        (1..=MAX_LAYERS).contains(&layers),
        InvalidData,
        "it has {layers} layers, and may have from 1 to {MAX_LAYERS}"
    );
    let recorder = recorder.get_or_insert_with(|| Recorder::new(layers));
    let first = recorder.trace.sizes.len();
    require!(layers == first, InvalidData, "it has {layers} layers, and the first has {first}");
    experts.into_iter().try_for_each(|ids| recorder.add(ids))
}
