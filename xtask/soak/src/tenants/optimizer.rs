//! Trains through the same steps again and again, and compares the parameters after each, and the
//! whole state at each checkpoint, with a resident optimizer's.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{array, fs};

use anyhow::Result;
use bytemuck::cast_slice;
use fastrand::Rng;
use offramp_optim::{
    AdamW, Builder, DType, Error, ErrorKind, Optimizer, Parameter, StepOptions, Values, ValuesMut,
    bf16,
};
use offramp_sched::Runtime;
use offramp_transfer::HostStore;

use super::{Outcome, Tenant};
use crate::pattern::verify;
use crate::rig::Rig;
use crate::tally::Event;

/// With their moments and a master copy, they have 0.9 MB of state.
const WIDE_VALUES: usize = 70_001;
const NARROW_VALUES: usize = 30_003;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Step,
    Accumulate,
    /// These two take only the parameter with that index.
    StepOne(usize),
    AccumulateOne(usize),
    Save,
}

/// Steps in a row get a plan, subsets in a repeating order are read ahead, and checkpoints fall
/// between subsets and on accumulated gradients.
#[rustfmt::skip]
const CALLS: &[Call] = {
    use Call::{Accumulate, AccumulateOne, Save, Step, StepOne};
    &[
        StepOne(1), Save, StepOne(0), StepOne(1), StepOne(0), Step, Step, Step, Accumulate, Save,
        AccumulateOne(1), AccumulateOne(0), StepOne(1), StepOne(0), Accumulate, Step, Step, Step,
        Step, Step, Save,
    ]
};

#[derive(Clone)]
struct Model {
    wide: Vec<f32>,
    narrow: Vec<bf16>,
}

impl Model {
    fn random(rng: &mut Rng) -> Self {
        Self {
            wide: (0..WIDE_VALUES).map(|_| rng.f32() - 0.5).collect(),
            narrow: (0..NARROW_VALUES).map(|_| bf16::from_f32(rng.f32() - 0.5)).collect(),
        }
    }

    fn values(&self) -> [Values<'_>; 2] {
        [(&self.wide).into(), (&self.narrow).into()]
    }

    fn values_mut(&mut self) -> [ValuesMut<'_>; 2] {
        [(&mut self.wide).into(), (&mut self.narrow).into()]
    }

    fn call(
        &mut self,
        optimizer: &mut Optimizer,
        position: usize,
        gradients: &[Self],
        path: &Path,
    ) -> Result<(), Error> {
        let gradients = gradients[position % gradients.len()].values();
        match CALLS[position] {
            Call::Step => optimizer.step(self.values_mut(), gradients).map(drop),
            Call::Accumulate => optimizer.accumulate(gradients),
            Call::StepOne(index) => {
                let norm = optimizer.gradient_norm(gradients.into_iter().enumerate())?;
                let arrays = self.values_mut().into_iter().nth(index);
                let subset = arrays.map(|array| (index, array, gradients[index]));
                optimizer.step_subset(subset, StepOptions::default().norm(norm)).map(drop)
            }
            Call::AccumulateOne(index) => optimizer.accumulate_subset([(index, gradients[index])]),
            Call::Save => optimizer.save(path, self.values()),
        }
    }
}

fn build(builder: Builder) -> Result<Optimizer, Error> {
    let parameters = [
        Parameter::new("wide", [WIDE_VALUES], DType::F32),
        Parameter::new("narrow", [NARROW_VALUES], DType::BF16),
    ];
    builder.clip_norm(1.0).threads(2).build([(AdamW::default(), parameters)])
}

pub(super) struct Reference {
    gradients: [Model; 3],
    /// Before the first call and after each.
    models: Vec<Model>,
    /// What each call saved, if it did.
    checkpoints: Vec<Option<Vec<u8>>>,
}

impl Reference {
    pub(super) fn new(folder: &Path, seed: u64) -> Result<Self> {
        let (mut rng, path) = (Rng::with_seed(seed), folder.join("optimizer"));
        let (mut model, gradients) =
            (Model::random(&mut rng), array::from_fn(|_| Model::random(&mut rng)));
        let runtime = Runtime::builder(HostStore::new(8 << 20)?).build();
        let mut optimizer = build(Optimizer::builder(&runtime))?;
        let (mut models, mut checkpoints) = (vec![model.clone()], Vec::new());
        for (position, &call) in CALLS.iter().enumerate() {
            model.call(&mut optimizer, position, &gradients, &path)?;
            models.push(model.clone());
            checkpoints.push((call == Call::Save).then(|| fs::read(&path)).transpose()?);
        }
        Ok(Self { gradients, models, checkpoints })
    }
}

pub(super) struct Training {
    reference: Arc<Reference>,
    runtime: Runtime,
    path: PathBuf,
    optimizer: Option<Optimizer>,
    model: Model,
    /// The next of [`CALLS`], and the one after the latest checkpoint.
    position: usize,
    saved: Option<usize>,
    needs_restore: bool,
}

impl Training {
    pub(super) fn new(rig: &Rig, reference: &Arc<Reference>) -> Self {
        Self {
            reference: reference.clone(),
            runtime: rig.runtime.clone(),
            path: rig.folder.path().join("optimizer"),
            optimizer: None,
            model: reference.models[0].clone(),
            position: 0,
            saved: None,
            needs_restore: false,
        }
    }

    /// Makes one call, and returns which it was unless it built or restored the optimizer.
    fn advance(&mut self, rng: &mut Rng) -> Result<Option<Call>, Error> {
        match (&mut self.optimizer, self.saved) {
            (Some(optimizer), Some(saved)) if self.needs_restore => {
                optimizer.restore(&self.path, self.model.values_mut())?;
                (self.position, self.needs_restore) = (saved, false);
                Event::OptimizerRestores.add(1);
                Ok(None)
            }
            (Some(optimizer), _) if !self.needs_restore && self.position < CALLS.len() => {
                self.model.call(optimizer, self.position, &self.reference.gradients, &self.path)?;
                self.position += 1;
                Ok(Some(CALLS[self.position - 1]))
            }
            _ => {
                (self.optimizer, self.saved) = (None, None);
                (self.position, self.needs_restore) = (0, false);
                self.model = self.reference.models[0].clone();
                let builder = Optimizer::builder(&self.runtime);
                // It keeps out of the decoder's plan, or competes with it for passes.
                let quarter = self.runtime.budget_bytes() / 4;
                let builder = if rng.bool() { builder.set_aside_bytes(quarter) } else { builder };
                self.optimizer = Some(build(builder)?);
                Ok(None)
            }
        }
    }
}

impl Tenant for Training {
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome> {
        let advanced = self.advance(rng);
        self.needs_restore |=
            advanced.as_ref().is_err_and(|it| it.kind() == ErrorKind::NeedsRestore);
        // Any other failure must have changed nothing.
        if !self.needs_restore {
            let (found, expected) = (&self.model, &self.reference.models[self.position]);
            verify("the parameters", cast_slice(&found.wide), cast_slice(&expected.wide))?;
            verify("the parameters", cast_slice(&found.narrow), cast_slice(&expected.narrow))?;
        }
        match advanced {
            Ok(Some(Call::Step | Call::StepOne(_))) => Event::VerifiedSteps.add(1),
            Ok(Some(Call::Save)) => {
                let expected = self.reference.checkpoints[self.position - 1].as_deref();
                verify("a checkpoint", &fs::read(&self.path)?, expected.unwrap_or_default())?;
                self.saved = Some(self.position);
                Event::VerifiedCheckpoints.add(1);
            }
            Ok(_) => {}
            Err(cause) => {
                let is_explicable = matches!(
                    cause.kind(),
                    ErrorKind::Io | ErrorKind::NoSpace | ErrorKind::NeedsRestore
                );
                return Outcome::of_failure(cause, is_explicable);
            }
        }
        Ok(Outcome::Done)
    }
}
