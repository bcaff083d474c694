//! Trains a small network on `sin(x) * cos(y)`, with AdamW's state on the disk.
//!
//! `cargo run --release -p offramp-optim --features candle --example train [SPILL_FOLDER]`

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{Activation, Optimizer, ParamsAdamW, VarBuilder, VarMap, linear, loss, seq};
use offramp_optim::candle::{Config, Offloaded};
use offramp_sched::Runtime;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

const BUDGET_BYTES: u64 = 1 << 20;
const WIDTH: usize = 512;
const BATCH: usize = 64;
const STEPS: usize = 200;
const LEARNING_RATE: f64 = 1e-3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1).unwrap_or(".".into());
    let spill = DiskStore::spill(folder, 1 << 30, IoMode::default())?;
    let engine = DiskEngine::new(&spill)?;
    let runtime = Runtime::builder(HostStore::new(BUDGET_BYTES)?).tier(spill, engine).build();

    let vars = VarMap::new();
    let builder = VarBuilder::from_varmap(&vars, DType::F32, &Device::Cpu);
    let mut model = seq();
    for (layer, inputs) in [2, WIDTH, WIDTH].into_iter().enumerate() {
        model = model.add(linear(inputs, WIDTH, builder.pp(layer))?).add(Activation::Relu);
    }
    let model = model.add(linear(WIDTH, 1, builder.pp("head"))?);

    // With candle's own, this line is `AdamW::new(vars.all_vars(), ParamsAdamW::default())`.
    let mut optimizer =
        Offloaded::new(vars.all_vars(), Config::new(&runtime, ParamsAdamW::default()))?;
    println!("{} bytes of state in a budget of {BUDGET_BYTES}", optimizer.inner().state_bytes());

    for step in 0..=STEPS {
        let points = Tensor::rand(-2f32, 2.0, (BATCH, 2), &Device::Cpu)?;
        let truth = (points.narrow(1, 0, 1)?.sin()? * points.narrow(1, 1, 1)?.cos()?)?;
        let loss = loss::mse(&model.forward(&points)?, &truth)?;
        optimizer.set_learning_rate(LEARNING_RATE * (1.0 - step as f64 / STEPS as f64));
        optimizer.backward_step(&loss)?;
        if step % 25 == 0 {
            println!("step {step:>3}: loss {:.5}", loss.to_scalar::<f32>()?);
        }
    }
    println!("{}\n{:#?}", runtime.stats(), optimizer.inner().stats());
    Ok(())
}
