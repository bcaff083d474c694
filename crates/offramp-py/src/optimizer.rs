//! `offramp-optim`, on the caller's tensors.

use offramp::optim::{self, AdamW, DType, Parameter, Sgd, StepOptions};
use offramp::sched;
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::json;

use crate::arrays::{Array, check};
use crate::error::{invalid, raised};
use crate::process::Unforked;
use crate::runtime::Runtime;

/// The hyperparameters in the order of their fields, told apart by their number.
#[derive(FromPyObject, Clone, Copy)]
enum Rule {
    AdamW(f64, f64, f64, f64, f64),
    Sgd(f64, f64, bool, f64),
}

/// A name, a number of values, and a type as torch spells it.
type Described = (String, usize, String);

#[pyclass(frozen, module = "offramp._native")]
pub(crate) struct Optimizer {
    inner: Unforked<(Mutex<optim::Optimizer>, sched::Runtime)>,
    gpu: Option<usize>,
}

impl Optimizer {
    /// The lock is taken only without the interpreter's, so two threads cannot hold one each.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut optim::Optimizer) -> Result<T, optim::Error> + Send,
    ) -> PyResult<T> {
        let (inner, _) = self.inner.get()?;
        py.detach(|| call(&mut inner.lock())).map_err(raised)
    }
}

#[pymethods]
impl Optimizer {
    #[new]
    fn new(
        py: Python<'_>,
        runtime: &Runtime,
        groups: Vec<(Rule, Vec<Described>)>,
        chunk_bytes: u64,
        threads: usize,
        gpu: Option<usize>,
    ) -> PyResult<Self> {
        let scheduler = sched::Runtime::clone(runtime.inner()?);
        let builder = optim::Optimizer::builder(&scheduler);
        let mut builder = builder.chunk_bytes(chunk_bytes).threads(threads);
        if let Some(index) = gpu {
            let device = offramp::cuda::Device::open(index).map_err(raised)?;
            builder = builder.gpu(&device, device.context().default_stream());
        }
        let groups = groups.into_iter().map(|(rule, parameters)| {
            Ok((rule, parameters.into_iter().map(parameter).collect::<PyResult<Vec<_>>>()?))
        });
        let groups = groups.collect::<PyResult<Vec<_>>>()?;
        let built = py.detach(|| builder.build(groups)).map_err(raised)?;
        Ok(Self { inner: Unforked::new((built.into(), scheduler)), gpu })
    }

    fn set_rules(&self, py: Python<'_>, rules: Vec<Rule>) -> PyResult<()> {
        self.with(py, |optimizer| {
            rules.iter().enumerate().try_for_each(|(group, &rule)| optimizer.set_rule(group, rule))
        })
    }

    /// Steps the parameters with these indices. Work on a GPU that uses them must have ended.
    fn step(&self, py: Python<'_>, mut subset: Vec<(usize, Array, Array)>) -> PyResult<()> {
        check(subset.iter().map(|it| &it.1), subset.iter().map(|it| &it.2), self.gpu)?;
        let subset = subset.iter_mut().map(|(index, values, gradient)| {
            // SAFETY: they have been checked. As with any of torch's own kernels, which also run without
            // the interpreter's lock, a program must not use a tensor on one thread while another writes it.
            unsafe { (*index, values.values_mut(), gradient.values()) }
        });
        let (_, scheduler) = self.inner.get()?;
        self.with(py, |optimizer| {
            let _pass = scheduler.pass();
            optimizer.step_subset(subset, StepOptions::default()).map(drop)
        })
    }

    fn steps_of(&self, py: Python<'_>, parameter: usize) -> PyResult<u64> {
        self.with(py, |optimizer| optimizer.steps_of(parameter))
    }

    fn state_names(&self, py: Python<'_>, parameter: usize) -> PyResult<Vec<&'static str>> {
        self.with(py, |optimizer| Ok(optimizer.state_names(parameter)?.to_vec()))
    }

    fn read_state(&self, py: Python<'_>, parameter: usize, mut arrays: Vec<Array>) -> PyResult<()> {
        check(&arrays, [], None)?;
        // SAFETY: as in `step`.
        let arrays = arrays.iter_mut().map(|array| unsafe { array.floats_mut() });
        let mut arrays = arrays.collect::<PyResult<Vec<_>>>()?;
        self.with(py, |optimizer| optimizer.read_state(parameter, &mut arrays))
    }

    fn write_state(
        &self,
        py: Python<'_>,
        parameter: usize,
        steps: u64,
        arrays: Vec<Array>,
    ) -> PyResult<()> {
        check([], &arrays, None)?;
        // SAFETY: as in `step`.
        let arrays = arrays.iter().map(|array| unsafe { array.floats() });
        let arrays = arrays.collect::<PyResult<Vec<_>>>()?;
        self.with(py, |optimizer| optimizer.write_state(parameter, steps, &arrays))
    }

    /// As JSON: the fields of `CPUOffloadStats`, with its own copies to and from a GPU.
    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        self.with(py, |optimizer| Ok(json!(optimizer.stats()).to_string()))
    }
}

fn parameter((name, len, dtype): Described) -> PyResult<Parameter> {
    let dtype = match dtype.as_str() {
        "torch.float32" => DType::F32,
        "torch.bfloat16" => DType::BF16,
        "torch.float16" => DType::F16,
        _ => return Err(invalid(format_args!("{name} is {dtype}, which cannot be trained"))),
    };
    Ok(Parameter::new(name, [len], dtype))
}

impl From<Rule> for optim::Rule {
    fn from(rule: Rule) -> Self {
        match rule {
            Rule::AdamW(learning_rate, beta1, beta2, epsilon, weight_decay) => {
                AdamW { learning_rate, beta1, beta2, epsilon, weight_decay }.into()
            }
            Rule::Sgd(learning_rate, momentum, nesterov, weight_decay) => {
                Sgd { learning_rate, momentum, nesterov, weight_decay }.into()
            }
        }
    }
}
