use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::{repeat_n, zip};

use super::Branch;
use crate::{Part, Topology};

impl Topology {
    /// The NUMA nodes as text, each with a tree of its bridges and devices.
    pub fn to_tree(&self) -> String {
        let mut text = String::new();
        self.branches().iter().for_each(|branch| branch.write(&mut text, "", ""));
        text
    }

    /// The table that `nvidia-smi topo -m` would print, with a legend. It is empty with no GPU or NIC.
    pub fn to_matrix(&self) -> String {
        let parts = self.gpus_and_nics();
        if parts.is_empty() {
            return String::new();
        }
        let or_none = |value: Option<String>| value.map_or("N/A".into(), Cow::from);
        let titles = ["CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]
            .into_iter()
            .filter(|_| !self.gpus.is_empty());
        let header = parts.iter().map(Part::to_string).chain(titles.map(str::to_owned));
        let mut rows =
            vec![Vec::from_iter([String::new()].into_iter().chain(header).map(Cow::from))];
        let classes_from = |&from: &Part| {
            Vec::from_iter(parts.iter().map(|&to| (from != to).then(|| self.link_type(from, to))))
        };
        let classes: Vec<_> = parts.iter().map(classes_from).collect();
        let mut labels = BTreeMap::new();
        for &class in classes.iter().flatten().flatten() {
            labels.entry(class).or_insert_with(|| class.to_string());
        }
        for (&from, classes) in zip(&parts, classes) {
            let mut row = vec![Cow::from(from.to_string())];
            row.extend(classes.iter().map(|class| class.map_or(" X", |it| &labels[&it]).into()));
            if let Part::Gpu(index) = from {
                let gpu = &self.gpus[index];
                row.push(or_none(gpu.location.cpus.as_ref().map(ToString::to_string)));
                row.extend(
                    [gpu.location.numa_node, gpu.memory_node]
                        .map(|id| or_none(id.map(|id| id.to_string()))),
                );
            }
            rows.push(row);
        }
        let mut widths = vec![0; rows[0].len()];
        for row in &rows {
            zip(&mut widths, row).for_each(|(width, cell)| *width = cell.len().max(*width));
        }
        let mut text = String::new();
        for row in &rows {
            for (cell, width) in zip(row, &widths) {
                text += cell;
                text.extend(repeat_n(' ', width + 2 - cell.len()));
            }
            text.truncate(text.trim_end().len());
            text += "\n";
        }
        let mut legend: Vec<_> = labels
            .keys()
            .rev()
            .map(|class| {
                let label = class.nvlink_count().map_or(class.to_string(), |_| "NV#".into());
                format!("  {label:<4} = {}\n", class.meaning())
            })
            .collect();
        legend.dedup();
        let names = self.nics.iter().enumerate().filter_map(|(index, nic)| {
            Some(format!("  NIC{index}: {}\n", nic.name.as_ref()?.escape_debug()))
        });
        legend.extend(names);
        if !legend.is_empty() {
            text += "\n";
        }
        text + &legend.concat()
    }
}

impl Branch {
    fn write(&self, text: &mut String, lead: &str, indent: &str) {
        *text += format!("{lead}{}  {}", self.title, self.details.join(", ")).trim_end();
        *text += "\n";
        for (index, branch) in self.below.iter().enumerate() {
            let (fork, stem) = if index + 1 == self.below.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            branch.write(text, &format!("{indent}{fork}"), &format!("{indent}{stem}"));
        }
    }
}
