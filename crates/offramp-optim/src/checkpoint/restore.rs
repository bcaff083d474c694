use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::iter::zip;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytemuck::cast_slice_mut;
use crc32fast::Hasher;
use offramp_plan::Access;

use super::header::{Contents, MAX_HEADER_BYTES, Parsed};
use super::{CHECKSUM_BYTES, MAX_CACHED_BYTES, drop_cached_pages};
use crate::pipeline::Sweep;
use crate::{Error, ErrorKind, Optimizer, ValuesMut};

const LENGTH_BYTES: u64 = 8;
const BUFFER_BYTES: usize = 1 << 20;

impl Optimizer {
    /// Sets the parameters, the state and the rules to those that were [saved](Self::save) at `path`.
    ///
    /// The names, shapes, types and groups must be the same, in any order. The whole file is
    /// checked before anything changes, and it must stay as it is until the call returns.
    pub fn restore<'p>(
        &mut self,
        path: impl AsRef<Path>,
        parameters: impl IntoIterator<Item = impl Into<ValuesMut<'p>>>,
    ) -> Result<(), Error> {
        self.read(path.as_ref(), &mut Vec::from_iter(parameters.into_iter().map(Into::into)))
    }

    fn read(&mut self, path: &Path, outputs: &mut [ValuesMut]) -> Result<(), Error> {
        self.check_parameters(outputs)?;
        let mut reader = Reader::open(path)?;
        let (header, data_start) = reader.header()?;
        let checksum = reader.verify()?;
        let Contents { rules, progress, offsets } =
            header.contents(self).map_err(|cause| reader.bad(cause))?;
        let has_sums = progress.iter().any(|progress| progress.has_sum);
        if has_sums {
            self.chunks.add_sums()?;
        }

        let (parameters, state) = (&Vec::from_iter(0..outputs.len()), Some(Access::Overwrite));
        let sums = state.filter(|_| has_sums);
        let sweep = Sweep { parameters, state, sums, outputs, ..Sweep::default() };
        self.change(sweep, |_, pieces| {
            for mut piece in pieces {
                let (index, len) = (piece.parameter, piece.range.len());
                let sum = progress[index].has_sum.then(|| piece.sum.get_mut());
                let arrays = piece.state.get_mut().chunks_mut(len).chain(sum).map(cast_slice_mut);
                for (bytes, start) in zip(arrays.chain([piece.output]), &offsets[index]) {
                    let offset =
                        data_start + start + (bytes.len() / len * piece.range.start) as u64;
                    reader.take(bytes, offset)?;
                }
            }
            Ok(())
        })?;
        // What was taken has to be what was checked.
        let unchanged = reader.checksum().and_then(|again| {
            (again == checksum)
                .then_some(())
                .ok_or_else(|| reader.bad("it changed while it was read"))
        });
        unchanged.map_err(|cause| self.failure.insert(Error::needs_restore(cause)).clone())?;
        self.rules = rules;
        zip(&mut self.entries, progress).for_each(|(entry, progress)| entry.progress = progress);
        Ok(())
    }
}

struct Reader<'a> {
    path: &'a Path,
    file: File,
    len: u64,
    cached_bytes: usize,
    /// The runs of bytes that were handed out, by where each ends, with its start and its checksum.
    taken: HashMap<u64, (u64, Hasher)>,
}

impl<'a> Reader<'a> {
    fn open(path: &'a Path) -> Result<Self, Error> {
        let open = || {
            // Opening a pipe would wait for its other end.
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("not a regular file"));
            }
            let file = File::open(path)?;
            Ok(Self {
                path,
                len: file.metadata()?.len(),
                file,
                cached_bytes: 0,
                taken: HashMap::new(),
            })
        };
        open().map_err(|cause| unreadable(path, cause))
    }

    /// The header of a file that is as long as it says, and where the header ends.
    fn header(&mut self) -> Result<(Parsed, u64), Error> {
        let mut length = [0; LENGTH_BYTES as usize];
        self.require(LENGTH_BYTES)?;
        self.take(&mut length, 0)?;
        let header_bytes = u64::from_le_bytes(length);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(self.bad(format_args!(
                "damaged, or not a safetensors file: its header claims {header_bytes} bytes, \
                 above the limit of {MAX_HEADER_BYTES}"
            )));
        }
        let data_start = LENGTH_BYTES + header_bytes;
        self.require(data_start)?;
        let mut json = vec![0; header_bytes as usize];
        self.take(&mut json, LENGTH_BYTES)?;
        let header = Parsed::new(&json).map_err(|cause| self.bad(cause))?;
        self.require(data_start.saturating_add(header.data_bytes()))?;
        Ok((header, data_start))
    }

    /// The file's checksum, if it is the stored one.
    fn verify(&mut self) -> Result<u32, Error> {
        let (checksum, mut stored) = (self.checksum()?, [0; CHECKSUM_BYTES as usize]);
        self.read_at(&mut stored, self.len - CHECKSUM_BYTES)?;
        match checksum.to_le_bytes() == stored {
            true => Ok(checksum),
            false => Err(self.bad("damaged: its checksum does not match")),
        }
    }

    /// The checksum of what was taken, and of the file as it is now in between.
    fn checksum(&mut self) -> Result<u32, Error> {
        let (mut checksum, mut buffer, mut reached) = (Hasher::new(), vec![0; BUFFER_BYTES], 0);
        let mut runs = Vec::from_iter(self.taken.clone());
        runs.sort_by_key(|&(end, _)| end);
        runs.push((self.len, (self.len - CHECKSUM_BYTES, Hasher::new())));
        for (end, (start, run)) in runs {
            for offset in (reached..start).step_by(BUFFER_BYTES) {
                let bytes = &mut buffer[..BUFFER_BYTES.min((start - offset) as usize)];
                self.read_at(bytes, offset)?;
                checksum.update(bytes);
            }
            checksum.combine(&run);
            reached = end;
        }
        Ok(checksum.finalize())
    }

    fn require(&self, bytes: u64) -> Result<(), Error> {
        match self.len {
            len if len < bytes => {
                Err(self.bad(format_args!("truncated: it has {len} bytes, and needs {bytes}")))
            }
            _ => Ok(()),
        }
    }

    /// Reads bytes that will be used, which [`checksum`](Self::checksum) then takes as they were read.
    fn take(&mut self, bytes: &mut [u8], offset: u64) -> Result<(), Error> {
        self.read_at(bytes, offset)?;
        let (start, mut checksum) = self.taken.remove(&offset).unwrap_or((offset, Hasher::new()));
        checksum.update(bytes);
        self.taken.insert(offset + bytes.len() as u64, (start, checksum));
        Ok(())
    }

    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<(), Error> {
        self.file.read_exact_at(bytes, offset).map_err(|cause| unreadable(self.path, cause))?;
        self.cached_bytes += bytes.len();
        if self.cached_bytes >= MAX_CACHED_BYTES {
            drop_cached_pages(&self.file);
            self.cached_bytes = 0;
        }
        Ok(())
    }

    fn bad(&self, cause: impl Display) -> Error {
        Error::new(ErrorKind::InvalidData, format_args!("{}: {cause}", self.path.display()))
    }
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("cannot read {}", path.display()), cause)
}
