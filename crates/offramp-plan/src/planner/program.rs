//! The serial program, as it gains one tier's offsets and moves after another.

use std::mem;

use super::problem::{Exit, TierProblem};
use super::style::Style;
use super::sweep::{self, Transfer};
use super::{Event, Routes, Use, dependencies, gaps, residents};
use crate::error::require;
use crate::{Action, Error, ErrorKind, Machine, Place, Plan, Span, Trace};

pub(super) struct Program<'a> {
    trace: &'a Trace,
    machine: &'a Machine,
    routes: &'a Routes,
    nodes: Vec<Node>,
    between_passes: Vec<Vec<Place>>,
    /// Whether a tensor's copies in the tiers still to come are stale or unused between passes.
    outdated: Vec<bool>,
}

struct Node {
    action: Action,
    /// The tier in which the action has no offsets yet, and what it does there.
    unplaced: Option<(usize, Event)>,
}

impl<'a> Program<'a> {
    pub(super) fn new(trace: &'a Trace, machine: &'a Machine, routes: &'a Routes) -> Self {
        let node = |event| Node {
            action: Action::Step { offsets: Vec::new() },
            unplaced: Some((0, event)),
        };
        Self {
            trace,
            machine,
            routes,
            nodes: step_events(trace).into_iter().map(node).collect(),
            between_passes: vec![Vec::new(); trace.tensors.len()],
            outdated: vec![false; trace.tensors.len()],
        }
    }

    /// Gives every use of `tier` an offset, and adds the moves to and from the tiers beyond it.
    pub(super) fn place_tier(
        &mut self,
        tier: usize,
        style: Style,
        lookahead_bytes: u64,
    ) -> Result<(), Error> {
        let (mut positions, mut events) = (Vec::new(), Vec::new());
        for (position, node) in self.nodes.iter_mut().enumerate() {
            if let Some((_, event)) = node.unplaced.take_if(|(unplaced, _)| *unplaced == tier) {
                positions.push(position);
                events.push(event);
            }
        }
        let Self { trace, machine, routes, .. } = *self;
        let exits = Exit::by_home(tier, machine, routes);
        let problem =
            TierProblem { trace, machine, routes, tier, style, lookahead_bytes, events, exits };

        // The tier fills from the top with what never moves. The rest is the pool.
        let (mut fixed, mut top) = (vec![None; trace.tensors.len()], machine.tiers[tier].bytes);
        let (homed, room, largest_use) = at_home(&problem)?;
        for tensor in homed.into_iter().chain(residents::choose(&problem, room, largest_use)) {
            fixed[tensor] = Some(self.fix(tensor, tier, &mut top));
        }
        let gaps = gaps::choose(&problem, &fixed, top, &self.outdated);
        for &tensor in &gaps.residents {
            fixed[tensor] = Some(self.fix(tensor, tier, &mut top));
        }
        let swept = sweep::run(&problem, &gaps, top).map_err(|tensor| {
            let (name, bytes) = (&machine.tiers[tier].name, machine.tiers[tier].bytes);
            let tensor = trace.tensor_label(tensor);
            let message = format!("{name:?} has {bytes} bytes, and no room for {tensor} beside what else ends up there");
            Error::new(ErrorKind::BudgetTooSmall, message)
        })?;
        for (carried, &offset) in gaps.carried.iter().zip(&swept.carried_offsets) {
            self.between_passes[carried.tensor].push(Place { tier, offset });
            self.outdated[carried.tensor] = carried.dirty;
        }

        let mut pooled = swept.offsets.into_iter();
        for (&position, event) in positions.iter().zip(&problem.events) {
            let mut offsets =
                event.uses.iter().filter_map(|used| fixed[used.tensor].or_else(|| pooled.next()));
            match &mut self.nodes[position].action {
                Action::Step { offsets: unset } => unset.extend(offsets),
                Action::Move { from, .. } if from.tier == tier => {
                    from.offset = offsets.next().unwrap_or(0)
                }
                Action::Move { to, .. } => to.offset = offsets.next().unwrap_or(0),
            }
        }
        self.add_moves(&problem, swept.transfers, &positions)
    }

    /// Gives the tensor the bytes below `top` for good.
    fn fix(&mut self, tensor: usize, tier: usize, top: &mut u64) -> u64 {
        *top -= self.trace.tensors[tensor].bytes;
        if !mem::replace(&mut self.outdated[tensor], true) && self.trace.tensors[tensor].persistent
        {
            self.between_passes[tensor].push(Place { tier, offset: *top });
        }
        *top
    }

    fn add_moves(
        &mut self,
        problem: &TierProblem,
        transfers: Vec<Transfer>,
        positions: &[usize],
    ) -> Result<(), Error> {
        const FIRST: u8 = 0;
        const BEFORE: u8 = 1;
        const AT: u8 = 2;
        const AFTER: u8 = 3;
        if transfers.is_empty() {
            return Ok(());
        }
        let nodes = mem::take(&mut self.nodes).into_iter().enumerate();
        let mut nodes: Vec<_> = nodes.map(|(position, node)| ((position, AT), node)).collect();
        for Transfer { used, offset, event, span } in transfers {
            let (tensor, loads) = (used.tensor, used.access.reads());
            let exit = problem.exit(tensor).expect("a tensor at home never moves out");
            let (near, far) =
                (Place { tier: problem.tier, offset }, Place { tier: exit.tier, offset: 0 });
            require!(
                loads || exit.store.is_some(),
                NoRoute,
                "{} is written, and no route leads from {:?} to {:?}",
                self.trace.tensor_label(tensor),
                self.machine.tiers[near.tier].name,
                self.machine.tiers[far.tier].name
            );
            let (from, to, side) = if loads { (far, near, BEFORE) } else { (near, far, AFTER) };
            let (order, time) = event.map_or(((0, FIRST), 0.0), |event| {
                ((positions[event], side), problem.events[event].time)
            });
            let unplaced = Some((far.tier, Event { uses: vec![used], time, span }));
            nodes.push((order, Node { action: Action::Move { tensor, from, to }, unplaced }));
        }
        nodes.sort_by_key(|(order, _)| *order);
        self.nodes = nodes.into_iter().map(|(_, node)| node).collect();
        Ok(())
    }

    pub(super) fn into_plan(self) -> Plan {
        let actions = self.nodes.into_iter().map(|node| node.action).collect();
        Plan::new(self.between_passes, dependencies::derive(actions, self.trace, self.machine))
    }
}

/// The tensors that keep room in their home tier throughout, the room that they leave, and the
/// most of it that one event needs. Transient ones share room only if the tier is too small else.
fn at_home(problem: &TierProblem) -> Result<(Vec<usize>, u64, u64), Error> {
    let (trace, tier) = (problem.trace, &problem.machine.tiers[problem.tier]);
    let mut shortfall = String::new();
    for with_transients in [true, false] {
        let keeps_room = |tensor: &usize| {
            problem.is_home(*tensor) && (with_transients || trace.tensors[*tensor].persistent)
        };
        let homed: Vec<_> = (0..trace.tensors.len()).filter(keeps_room).collect();
        let homed_bytes: u64 = homed.iter().map(|&tensor| problem.bytes(tensor)).sum();
        let visitors = problem.events.iter().map(|event| {
            event.uses.iter().map(|used| used.tensor).filter(|tensor| !keeps_room(tensor))
        });
        let needs = visitors
            .map(|tensors| tensors.map(|tensor| problem.bytes(tensor)).sum::<u64>())
            .enumerate();
        let (event, largest) = needs.rev().max_by_key(|&(_, bytes)| bytes).unwrap_or((0, 0));
        if homed_bytes + largest <= tier.bytes {
            return Ok((homed, tier.bytes - homed_bytes, largest));
        }
        let cause = match () {
            () if homed_bytes > tier.bytes => "the persistent tensors".into(),
            () if problem.tier == 0 => trace.step_label(event),
            () => trace.tensor_label(problem.events[event].uses[0].tensor),
        };
        shortfall = format!("needs at least {}, for {cause}", homed_bytes + largest);
    }
    Err(Error::new(
        ErrorKind::BudgetTooSmall,
        format!("{:?} has {} bytes and {shortfall}", tier.name, tier.bytes),
    ))
}

/// The steps as the first tier sees them. For their share of the pass, those with no times are
/// weighed by their bytes.
fn step_events(trace: &Trace) -> Vec<Event> {
    const SECONDS_PER_BYTE: f64 = 1e-15;
    let (mut now, mut weighed) = (0.0, 0.0);
    let events = trace.steps.iter().map(|step| {
        let uses =
            step.accesses.iter().map(|&(tensor, access)| Use { tensor, access, last: false });
        let span = Span { start: now, end: now + step.seconds };
        (now, weighed) =
            (span.end, weighed + step.seconds + trace.step_bytes(step) as f64 * SECONDS_PER_BYTE);
        Event { uses: uses.collect(), time: weighed, span }
    });
    let mut events: Vec<_> = events.collect();
    let mut is_read_next = vec![false; trace.tensors.len()];
    for event in events.iter_mut().rev() {
        event.time /= weighed.max(f64::MIN_POSITIVE);
        for used in &mut event.uses {
            let needed = mem::replace(&mut is_read_next[used.tensor], used.access.reads());
            used.last = !needed && !trace.tensors[used.tensor].persistent;
        }
    }
    events
}
