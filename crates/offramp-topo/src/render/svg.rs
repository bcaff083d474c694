//! The tree grows from left to right with a row for each device, and each row goes on into the
//! matrix. Links between GPUs are cells, since 120 lines could not be followed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::Branch;
use crate::{P2PLinkType, Part, Topology};

const MARGIN: usize = 16;
const ROW: usize = 44;
const BOX_HEIGHT: usize = 38;
const GAP: usize = 24;
const CELL: usize = 48;
/// The boxes of nodes, of bridges and of devices.
const WIDTHS: [usize; 3] = [200, 128, 370];
/// More than the mean width of a letter, at the size of the details.
const LETTER: usize = 6;

struct Canvas<'a> {
    topology: &'a Topology,
    body: String,
    rows: usize,
    devices_left: usize,
    classes: BTreeSet<P2PLinkType>,
}

impl Topology {
    /// A picture of the tree, with each device's link to every GPU beside it.
    pub fn to_svg(&self) -> String {
        let branches = self.branches();
        let depth = branches.iter().map(Branch::bridge_depth).max().unwrap_or(0);
        let devices_left = MARGIN + WIDTHS[0] + GAP + depth * (WIDTHS[1] + GAP);
        let mut canvas = Canvas {
            topology: self,
            body: String::new(),
            rows: 0,
            devices_left,
            classes: BTreeSet::new(),
        };
        for gpu in 0..self.gpus.len() {
            let centre = canvas.cell_left(gpu) + CELL / 2;
            canvas.text(centre, top_of(0) - 8, "head", &Part::Gpu(gpu).to_string());
        }
        for branch in &branches {
            canvas.draw(branch, MARGIN);
        }
        let bottom = canvas.legend();
        let (width, height) = (canvas.cell_left(self.gpus.len()) + MARGIN, bottom + MARGIN);
        let head = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
             font-family=\"Helvetica, Arial, sans-serif\" font-size=\"11\" fill=\"#1c2430\">\n\
             <style>.title{{font-size:13px;font-weight:bold}} .head,.cell{{text-anchor:middle}} \
             .head{{font-weight:bold}} path{{fill:none;stroke:#7a8594;stroke-width:1.5}}</style>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n"
        );
        canvas.body.insert_str(0, &head);
        canvas.body + "</svg>\n"
    }
}

impl Branch {
    fn bridge_depth(&self) -> usize {
        let own = usize::from(matches!(self.part, Some(Part::Bridge(_))));
        own + self.below.iter().map(Self::bridge_depth).max().unwrap_or(0)
    }
}

impl Canvas<'_> {
    /// Draws a branch, and returns the middle of its box's left edge.
    fn draw(&mut self, branch: &Branch, left: usize) -> (usize, usize) {
        let (left, width, fill) = match branch.part {
            Some(Part::Numa(_)) | None => (left, WIDTHS[0], "#dde6f5"),
            Some(Part::Bridge(_)) => (left, WIDTHS[1], "#eef0f3"),
            Some(Part::Gpu(_)) => (self.devices_left, WIDTHS[2], "#d9f0d3"),
            Some(Part::Nic(_)) => (self.devices_left, WIDTHS[2], "#fde7c8"),
            Some(_) => (self.devices_left, WIDTHS[2], "#ebdff3"),
        };
        let first = self.rows;
        let ends: Vec<_> =
            branch.below.iter().map(|below| self.draw(below, left + width + GAP)).collect();
        self.rows = self.rows.max(first + 1);
        let (top, height) = (top_of(first), (self.rows - first - 1) * ROW + BOX_HEIGHT);
        for (end, level) in ends {
            self.body += &format!("<path d=\"M{} {level}H{end}\"/>\n", left + width);
        }
        self.body += &format!(
            "<g><title>{}</title>\n",
            escape(&format!("{} {}", branch.title, branch.details.join(", ")))
        );
        self.rectangle([left, top, width, height], fill);
        self.caption(branch, [left, top, width, height]);
        self.body += "</g>\n";
        if let Some(device @ (Part::Gpu(_) | Part::Nic(_) | Part::Drive(_))) = branch.part {
            self.cells(device, top);
        }
        (left, top + height / 2)
    }

    /// The details fill the lines that the box has room for. Its tooltip has them all.
    fn caption(&mut self, branch: &Branch, [left, top, width, height]: [usize; 4]) {
        let (letters, room) = ((width - 14) / LETTER, (height - 22) / 14);
        let mut details = branch.details.iter().peekable();
        let mut title = branch.title.clone();
        if let Some(name) = details.next_if(|name| width == WIDTHS[2] && name.len() < 36) {
            title = format!("{title}  ·  {name}");
        }
        // With one line to spare, a bridge's rate says more than its address.
        let skipped = usize::from(width == WIDTHS[1] && room == 1 && branch.details.len() > 1);
        let mut lines: Vec<String> = Vec::new();
        for detail in details.skip(skipped) {
            match lines.last_mut() {
                Some(line) if line.len() + detail.len() + 2 <= letters || room == 1 => {
                    *line += &format!(", {detail}")
                }
                _ => lines.push(detail.clone()),
            }
        }
        lines.truncate(room);
        let baseline = top + (height - 14 * lines.len()) / 2 + 4;
        self.text(left + 8, baseline, "title", &escape(&title));
        for (index, line) in lines.iter().enumerate() {
            let fitted = if line.chars().count() > letters {
                format!("{line:.0$}…", letters - 1)
            } else {
                line.clone()
            };
            self.text(left + 8, baseline + 14 * (index + 1), "detail", &escape(&fitted));
        }
    }

    fn cells(&mut self, device: Part, top: usize) {
        let mut labels = BTreeMap::new();
        for gpu in (0..self.topology.gpus.len()).filter(|&gpu| Part::Gpu(gpu) != device) {
            let class = self.topology.link_type(device, Part::Gpu(gpu));
            let label = labels.entry(class).or_insert_with(|| class.to_string());
            self.cell(self.cell_left(gpu), [top, BOX_HEIGHT], class, label);
        }
        let shown = labels.into_keys().map(|class| class.min(P2PLinkType::SingleNVLINKLink));
        self.classes.extend(shown);
    }

    fn cell(&mut self, left: usize, [top, height]: [usize; 2], class: P2PLinkType, label: &str) {
        let fill = match class {
            P2PLinkType::P2PLinkUnknown => "#f4f4f4",
            P2PLinkType::P2PLinkCrossCPU => "#f6cfca",
            P2PLinkType::P2PLinkSameCPU => "#fbe6b9",
            P2PLinkType::P2PLinkHostBridge => "#f5f3c0",
            P2PLinkType::P2PLinkMultiSwitch => "#cfe5f6",
            P2PLinkType::P2PLinkSingleSwitch | P2PLinkType::P2PLinkSameBoard => "#9ccbee",
            _ => "#9fd895",
        };
        self.rectangle([left + 1, top, CELL - 2, height], fill);
        self.text(left + CELL / 2, top + height / 2 + 4, "cell", label);
    }

    /// Returns where the picture ends.
    fn legend(&mut self) -> usize {
        let mut top = top_of(self.rows) + 8;
        for class in self.classes.clone().into_iter().rev() {
            let label = class.nvlink_count().map_or(class.to_string(), |_| "NV#".into());
            self.cell(MARGIN, [top, 18], class, &label);
            self.text(MARGIN + CELL + 8, top + 13, "detail", class.meaning());
            top += 22;
        }
        top
    }

    fn cell_left(&self, gpu: usize) -> usize {
        self.devices_left + WIDTHS[2] + 12 + gpu * CELL
    }

    fn rectangle(&mut self, [x, y, width, height]: [usize; 4], fill: &str) {
        let _ = writeln!(
            self.body,
            "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"4\" fill=\"{fill}\"/>"
        );
    }

    /// Text from the input has to be escaped first.
    fn text(&mut self, x: usize, y: usize, class: &str, text: &str) {
        let _ = writeln!(self.body, "<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{text}</text>");
    }
}

fn top_of(row: usize) -> usize {
    MARGIN + 20 + row * ROW
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
