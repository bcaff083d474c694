//! Predicts a layer's next choice from what followed the earlier choices that were like its latest.
//!
//! A router chooses much the same experts for the same word, and text repeats its phrases.

use std::collections::VecDeque;

/// A layer remembers so many steps, and so many experts in all of them.
const MAX_STEPS: usize = 128;
const MAX_EXPERTS: usize = 1024;
/// The part of a likeness that comes from the steps before the two that are compared.
const CONTEXT: f32 = 0.3;
/// A vote is a likeness to this power, so that a few close matches outweigh many loose ones.
const SHARPNESS: i32 = 6;
/// A vote from so many steps ago counts half.
const HALF_VOTE_STEPS: f32 = 50.0;
/// The part of its vote that a step hands on to the next, whose experts are wanted soon after.
const HANDED_ON: f32 = 0.3;

#[derive(Debug, Default)]
pub(super) struct Sequels {
    /// The experts of the latest steps, newest first, and how many each step has.
    experts: Vec<u32>,
    widths: VecDeque<usize>,
    /// How like the latest steps those were that came 1, 2, 3... steps before them, from 0 to 1.
    likenesses: Vec<f32>,
    /// For each expert: what it adds to a likeness, and then its votes.
    tally: Vec<f32>,
}

impl Sequels {
    /// The vote of a step that is only a little like the latest.
    pub(super) const FAINT_VOTE: f32 = 1e-3;

    pub(super) fn new(experts: usize) -> Self {
        let steps = if experts > 0 { MAX_STEPS } else { 0 };
        Self {
            experts: Vec::with_capacity(MAX_EXPERTS.min(steps * experts) + experts),
            widths: VecDeque::with_capacity(steps + 1),
            likenesses: vec![0.0; steps],
            tally: vec![0.0; experts],
        }
    }

    /// Remembers a choice, and returns each expert's votes to come next, and their total.
    /// `usual` is an expert's share of all choices: a rare one in common says more.
    pub(super) fn follow(
        &mut self,
        choice: &[(usize, f32)],
        usual: impl Fn(usize) -> f32,
    ) -> (&[f32], f32) {
        let width = choice.len();
        self.tally.fill(0.0);
        for &(index, _) in choice {
            self.tally[index] = (usual(index) * width as f32 + 0.02).sqrt().recip();
        }
        let whole: f32 = choice.iter().map(|&(index, _)| self.tally[index]).sum();
        for (step, likeness) in steps(&self.experts, &self.widths).zip(&mut self.likenesses) {
            let common: f32 = step.iter().map(|&index| self.tally[index as usize]).sum();
            let alike = common * width as f32 / (whole * step.len().max(width) as f32);
            // The floor keeps its power out of the denormal numbers.
            *likeness = (CONTEXT * *likeness + (1.0 - CONTEXT) * alike).max(1e-3);
        }

        let earlier = self.widths.len();
        self.experts.splice(..0, choice.iter().map(|&(index, _)| index as u32));
        self.widths.push_front(width);
        self.tally.fill(0.0);
        let (mut votes, mut vote) = ([0.0; MAX_STEPS], 0.0);
        for (age, likeness) in self.likenesses[..earlier].iter().enumerate().rev() {
            vote =
                HANDED_ON * vote + likeness.powi(SHARPNESS) / (1.0 + age as f32 / HALF_VOTE_STEPS);
            votes[age] = vote;
        }
        // With the choice in front, each step is in the place of the one that it followed.
        for (sequel, vote) in steps(&self.experts, &self.widths).zip(votes) {
            let each = vote / sequel.len() as f32;
            sequel.iter().for_each(|&index| self.tally[index as usize] += each);
        }

        while self.widths.len() > MAX_STEPS || self.experts.len() > MAX_EXPERTS {
            let oldest = self.widths.pop_back().expect("every expert is in a step");
            self.experts.truncate(self.experts.len() - oldest);
        }
        (&self.tally, votes.iter().sum())
    }
}

fn steps<'a>(
    mut experts: &'a [u32],
    widths: &'a VecDeque<usize>,
) -> impl Iterator<Item = &'a [u32]> {
    widths.iter().map_while(move |&width| experts.split_off(..width))
}
