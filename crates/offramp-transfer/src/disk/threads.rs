//! Requests on blocking threads.

use std::io::{self, IoSlice, IoSliceMut};
use std::sync::Arc;

use super::queue::Queue;
use super::request::Request;
use crate::Error;
use crate::host_engine::spawn;

const THREADS: usize = 8;

pub(super) fn start(queue: &Arc<Queue>) -> Result<(), Error> {
    (0..THREADS).try_for_each(|_| {
        let queue = queue.clone();
        spawn("offramp-disk", move || serve(&queue))
    })
}

pub(super) fn serve(queue: &Queue) {
    while let Some(mut request) = queue.next() {
        let outcome = loop {
            let result = call(&mut request);
            if let Some(outcome) = request.advance(result) {
                break outcome;
            }
        };
        queue.retire(&request);
        request.finish(outcome);
    }
}

fn call(request: &mut Request) -> io::Result<usize> {
    let (open, position, writes) = (request.file.clone(), request.position, request.writes);
    let parts = request.remaining()?.map(|(job, range)| (job.host_bytes(), range));
    Ok(if writes {
        let slices = parts.filter_map(|((source, _), range)| Some(IoSlice::new(&source?[range])));
        rustix::io::pwritev(open.file(), &slices.collect::<Vec<_>>(), position)?
    } else {
        let slices =
            parts.filter_map(|((_, target), range)| Some(IoSliceMut::new(&mut target?[range])));
        rustix::io::preadv(open.file(), &mut slices.collect::<Vec<_>>(), position)?
    })
}
