//! A new `Policy`: evict the tensor that has been used least often.

use std::error::Error;

use offramp::Runtime;
use offramp::plan::{Lru, Policy};

#[derive(Debug, Default)]
struct LeastFrequent {
    uses: Vec<u64>,
}

impl Policy for LeastFrequent {
    fn reset(&mut self, tensor: usize) {
        self.uses.resize(self.uses.len().max(tensor + 1), 0);
        self.uses[tensor] = 0;
    }

    fn touch(&mut self, tensor: usize, _now: u64) {
        self.uses[tensor] += 1;
    }

    fn expected_wait(&self, tensor: usize, now: u64) -> u64 {
        now / self.uses[tensor].max(1)
    }
}

/// The loads that 6 popular experts and 30 rare ones cause, with room for 8.
fn loads(policy: impl Policy + 'static) -> Result<u64, Box<dyn Error>> {
    let runtime = Runtime::builder()
        .budget("512KiB".parse()?)
        .build_with(|scheduler| scheduler.policy(policy))?;
    let mut experts = Vec::new();
    for value in 0..36 {
        let expert = runtime.create(format!("expert {value}"), 64 << 10)?;
        runtime.acquire([expert.overwrite()])?.bytes_mut(0).fill(value);
        experts.push((expert, value));
    }

    // No pass is open, so there is no plan and the policy decides.
    let (popular, rare) = experts.split_at(6);
    for few in rare.chunks(3).cycle().take(100) {
        for (expert, value) in popular.iter().chain(few) {
            assert_eq!(runtime.acquire([expert.read()])?.bytes(0)[0], *value);
        }
    }
    Ok(runtime.stats().links.iter().filter(|link| link.to == 0).map(|link| link.transfers).sum())
}

fn main() -> Result<(), Box<dyn Error>> {
    let (ours, lru) = (loads(LeastFrequent::default())?, loads(Lru::default())?);
    assert!(2 * ours < lru);
    println!("{ours} loads, against {lru} with LRU");
    Ok(())
}
