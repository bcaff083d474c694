//! What an ELF file says about how it is linked. A table that cannot be read counts as absent.

use std::fs::File;
use std::path::Path;

use elf::endian::AnyEndian;
use elf::file::Class;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;
use elf::{ElfStream, abi};
use memchr::memmem;

/// A variable that ggml's scheduler reads. It is in lower case so that this program does not seem to contain ggml.
const GGML_STRING: &str = "ggml_sched_debug";

pub(super) struct Binary(ElfStream<AnyEndian, File>);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Architecture(u16, Class, AnyEndian);

impl Binary {
    /// `None` for a script, and for any other file that cannot be read as ELF.
    pub(super) fn open(path: &Path) -> Option<Self> {
        // Opening a pipe would wait for a writer.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        ElfStream::open_stream(file).ok().map(Self)
    }

    pub(super) fn architecture(&self) -> Architecture {
        let header = &self.0.ehdr;
        Architecture(header.e_machine, header.class, header.endianness)
    }

    pub(super) fn is_shared_object(&self) -> bool {
        self.0.ehdr.e_type == abi::ET_DYN && !self.has_loader()
    }

    /// Whether it starts with no dynamic loader. The loader itself, run as a program, has a library's name.
    pub(super) fn is_static(&mut self) -> bool {
        !self.has_loader() && self.dynamic_values(abi::DT_SONAME).is_empty()
    }

    pub(super) fn has_ggml_linked_in(&mut self) -> bool {
        !self.needs_shared_ggml() && self.contains_ggml()
    }

    fn has_loader(&self) -> bool {
        self.0.segments().iter().any(|segment| segment.p_type == abi::PT_INTERP)
    }

    fn dynamic_values(&mut self, tag: i64) -> Vec<u64> {
        let entries = self.0.dynamic().ok().flatten().into_iter().flatten();
        entries.filter(|entry| entry.d_tag == tag).map(|entry| entry.d_val()).collect()
    }

    fn needs_shared_ggml(&mut self) -> bool {
        let needed = self.dynamic_values(abi::DT_NEEDED);
        let Ok(Some((_, strings))) = self.0.dynamic_symbol_table() else { return false };
        let paths = needed.into_iter().filter_map(|offset| strings.get(offset as usize).ok());
        let mut names = paths.filter_map(|path| path.rsplit('/').next());
        names.any(|name| name.starts_with("libggml") || name.starts_with("libllama"))
    }

    fn contains_ggml(&mut self) -> bool {
        if let Ok(Some(symbols)) = self.0.symbol_table() {
            return defines_ggml(symbols);
        }
        self.0.dynamic_symbol_table().ok().flatten().is_some_and(defines_ggml)
            || self.constants().is_some_and(|constants| {
                memmem::find(constants, GGML_STRING.to_uppercase().as_bytes()).is_some()
            })
    }

    fn constants(&mut self) -> Option<&[u8]> {
        let section = *self.0.section_header_by_name(".rodata").ok()??;
        Some(self.0.section_data(&section).ok()?.0)
    }
}

fn defines_ggml((symbols, names): (SymbolTable<'_, AnyEndian>, StringTable<'_>)) -> bool {
    symbols
        .iter()
        .filter(|it| it.st_symtype() == abi::STT_FUNC && !it.is_undefined())
        .any(|it| names.get_raw(it.st_name as usize).is_ok_and(|name| name.starts_with(b"ggml_")))
}
