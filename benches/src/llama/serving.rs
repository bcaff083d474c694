//! The parts whose servers stay up, so that the two sides of a figure alternate every few seconds.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::Bench;
use super::contestant::{Reply, Way, complete};
use super::models::Model;
use super::text::Text;

const PREFILL_TOKENS: usize = 512;
const SHORT_PROMPT_TOKENS: usize = 4;
const DECODED_TOKENS: usize = 16;
/// The figure is near 1, and short turns follow a machine's drift better than long ones.
const DECODE_TURNS_A_ROUND: usize = 3;
const REQUESTS: usize = 4;

/// One request, to llama.cpp alone and at a budget.
struct Contest {
    name: &'static str,
    budget: &'static str,
    turns: usize,
    prompt_tokens: usize,
    tokens: usize,
    rate: fn(&Reply) -> f64,
}

pub(super) fn prefill(bench: &mut Bench, model: &Model) -> Result<()> {
    let contest = Contest {
        name: "prefill",
        budget: "25%",
        turns: bench.rounds,
        prompt_tokens: PREFILL_TOKENS,
        tokens: 2,
        rate: |reply| reply.prompt_tokens_per_second,
    };
    contest.run(bench, model)
}

pub(super) fn decode(bench: &mut Bench, model: &Model) -> Result<()> {
    let contest = Contest {
        name: "decode",
        budget: "100%",
        turns: bench.rounds * DECODE_TURNS_A_ROUND,
        prompt_tokens: SHORT_PROMPT_TOKENS,
        tokens: DECODED_TOKENS,
        rate: |reply| reply.tokens_per_second,
    };
    contest.run(bench, model)
}

impl Contest {
    fn run(&self, bench: &mut Bench, model: &Model) -> Result<()> {
        let option = format!("--budget={}", self.budget);
        let mut sides =
            [("alone", Way::Alone), (self.budget, Way::Exec(&option))].map(|(side, way)| {
                (side, bench.programs.serve(way, &model.file, "-c 1024 -np 1", None))
            });
        let text = Text::new(&sides[0].1)?;
        for (_, server) in &sides {
            // Untimed, so that each has touched its buffers and nearly every expert.
            complete(server, &text.passage(self.turns, 32), 2)?;
        }
        for turn in 0..self.turns {
            let mut first_text = None;
            for (side, server) in &sides {
                let reply = complete(server, &text.passage(turn, self.prompt_tokens), self.tokens)?;
                bench.record(format!("{} {} {side}", self.name, model.name), (self.rate)(&reply));
                let is_same = *first_text.get_or_insert(reply.text.clone()) == reply.text;
                ensure!(is_same, "the budget changed the text");
            }
            sides.reverse();
        }
        Ok(())
    }
}

/// Tokens generated over the time that a client waits, with the prompts.
pub(super) fn parallel(bench: &mut Bench, model: &Model) -> Result<()> {
    let options = format!("-c 1024 -np {REQUESTS}");
    let server = &bench.programs.serve(Way::Exec("--budget=50%"), &model.file, &options, None);
    let text = Text::new(server)?;
    complete(server, &text.passage(0, SHORT_PROMPT_TOKENS), 2)?;
    for round in 0..bench.rounds {
        for (name, count) in [("1 request", 1), ("4 requests", REQUESTS)] {
            let start = Instant::now();
            thread::scope(|scope| {
                let clients = Vec::from_iter((0..count).map(|client| {
                    let prompt = text.passage(round * REQUESTS + client, SHORT_PROMPT_TOKENS);
                    scope.spawn(move || complete(server, &prompt, DECODED_TOKENS).map(drop))
                }));
                clients.into_iter().try_for_each(|it| it.join().expect("it does not panic"))
            })?;
            let rate = (count * DECODED_TOKENS) as f64 / start.elapsed().as_secs_f64();
            bench.record(format!("{name} {} 50%", model.name), rate);
        }
    }
    Ok(())
}
