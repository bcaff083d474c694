//! One GGUF file's metadata and list of tensors.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value};

use super::types;
use crate::Error;
use crate::fields::Fields;
use crate::files::bad;
use crate::part::MAX_LAYERS;

pub(super) const MAGIC: [u8; 4] = *b"GGUF";
const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: u64 = 1 << 16;
const MAX_TEXT_BYTES: u64 = 1 << 10;
const DEFAULT_ALIGNMENT: u64 = 32;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) struct Header {
    /// Without long strings and lists, such as the tokenizer's.
    pub(super) metadata: Fields,
    pub(super) tensors: Vec<Tensor>,
}

pub(super) struct Tensor {
    pub(super) name: String,
    /// Outermost first.
    pub(super) shape: Vec<u64>,
    pub(super) bytes: u64,
}

struct Reader {
    file: BufReader<File>,
    position: u64,
    /// How many more items of lists are worth keeping.
    items_left: u64,
}

impl Header {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| bad(path, cause))?;
        let length = file.metadata().map_err(|cause| bad(path, cause))?.len();
        let mut reader =
            Reader { file: BufReader::new(file), position: 0, items_left: MAX_ENTRIES };
        reader.header(length).map_err(|cause| cause.in_file(path))
    }
}

impl Reader {
    fn header(&mut self, file_bytes: u64) -> Result<Header, Error> {
        match self.bytes()? {
            MAGIC => {}
            [b'v', b'e', b'r', b's'] => {
                return Err(Error::invalid(
                    "a Git LFS pointer, not the weights: run `git lfs pull`",
                ));
            }
            _ => return Err(Error::invalid("not a GGUF file")),
        }
        let version = self.u32()?;
        if !(2..=3).contains(&version) {
            return Err(Error::unsupported(format_args!(
                "GGUF version {version} is not supported, only 2 and 3 in little-endian order"
            )));
        }
        let (tensor_count, entry_count) = (self.u64()?, self.u64()?);
        if tensor_count.max(entry_count) > MAX_ENTRIES {
            let message = format!("it has more tensors or keys than the limit of {MAX_ENTRIES}");
            return Err(Error::invalid(message));
        }
        let mut metadata = Map::new();
        for _ in 0..entry_count {
            let (key, kind) = (self.text()?, self.u32()?);
            let value = if kind == ARRAY { self.list()? } else { self.scalar(kind)? };
            metadata.extend(key.map(|key| (key, value)));
        }
        let (metadata, mut tensors, mut end) = (Fields(metadata), Vec::new(), 0);
        for _ in 0..tensor_count {
            let tensor = self.tensor()?;
            end = self.u64()?.saturating_add(tensor.bytes).max(end);
            tensors.push(tensor);
        }
        let alignment = metadata.optional_size("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
        let needed = self.position.next_multiple_of(alignment).saturating_add(end);
        if end > 0 && needed > file_bytes {
            let message =
                format!("truncated: it has {file_bytes} bytes and its tensors need {needed}");
            return Err(Error::invalid(message));
        }
        Ok(Header { metadata, tensors })
    }

    fn tensor(&mut self) -> Result<Tensor, Error> {
        let name = self.text()?.ok_or_else(|| Error::invalid("a tensor's name is too long"))?;
        let rank = self.u32()?;
        if rank > 4 {
            return Err(Error::invalid(format!("{name:?} has {rank} dimensions")));
        }
        let mut shape = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let kind = self.u32()?;
        let (block_values, block_bytes) = types::block(kind).ok_or_else(|| {
            Error::unsupported(format!("{name:?} has the ggml type {kind}, which is not known"))
        })?;
        let values = shape.iter().copied().fold(1, u64::saturating_mul);
        Ok(Tensor { name, shape, bytes: values.div_ceil(block_values).saturating_mul(block_bytes) })
    }

    /// `null` if it has more than an item for each layer.
    fn list(&mut self) -> Result<Value, Error> {
        let (kind, count) = (self.u32()?, self.u64()?);
        if kind != STRING && count <= MAX_LAYERS.min(self.items_left) {
            self.items_left -= count;
            return (0..count).map(|_| self.scalar(kind)).collect();
        }
        match kind {
            STRING => (0..count).try_for_each(|_| self.u64().and_then(|bytes| self.skip(bytes)))?,
            _ => self.skip(count.saturating_mul(scalar_bytes(kind)?))?,
        }
        Ok(Value::Null)
    }

    /// `null` for a fraction or a long text, which no size depends on.
    fn scalar(&mut self, kind: u32) -> Result<Value, Error> {
        if kind == STRING {
            return Ok(self.text()?.into());
        }
        let (length, mut bytes) = (scalar_bytes(kind)? as usize, [0; 8]);
        self.fill(&mut bytes[..length])?;
        let (value, unused_bits) = (u64::from_le_bytes(bytes), 64 - 8 * length);
        Ok(match kind {
            0 | 2 | 4 | 10 => value.into(),
            1 | 3 | 5 | 11 => ((value << unused_bits) as i64 >> unused_bits).into(),
            7 => (value != 0).into(),
            _ => Value::Null,
        })
    }

    /// `None` if it is long.
    fn text(&mut self) -> Result<Option<String>, Error> {
        let length = self.u64()?;
        if length > MAX_TEXT_BYTES {
            return self.skip(length).map(|()| None);
        }
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.advance(bytes.len() as u64)?;
        self.file.read_exact(bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::invalid("truncated: it ends inside its header"),
            _ => Error::invalid(cause),
        })
    }

    fn skip(&mut self, bytes: u64) -> Result<(), Error> {
        self.advance(bytes)?;
        self.file.seek_relative(bytes as i64).map_err(Error::invalid)
    }

    fn advance(&mut self, bytes: u64) -> Result<(), Error> {
        self.position = self.position.saturating_add(bytes);
        match self.position <= MAX_HEADER_BYTES {
            true => Ok(()),
            false => {
                Err(Error::invalid("its header is damaged, or larger than the limit of 256 MiB"))
            }
        }
    }
}

fn scalar_bytes(kind: u32) -> Result<u64, Error> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(Error::invalid(format!("its metadata has a value of the unusable type {kind}"))),
    }
}
