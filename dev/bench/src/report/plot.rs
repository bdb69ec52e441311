//! Each ratio as a bar from its target, on a scale of doublings. Pure.

use super::ratios::Ratio;
use super::table::figure;

const WIDTH: f64 = 760.0;
const TOP: f64 = 52.0;
const ROW: f64 = 28.0;
/// Where the target is, and the length of a doubling.
const MIDDLE: f64 = 395.0;
const STEP: f64 = 65.0;
const TICKS: [&str; 7] = ["⅛", "¼", "½", "target", "2×", "4×", "8×"];
const DOUBLINGS: f64 = (TICKS.len() / 2) as f64;

/// It has a background of its own, so it can be read on a page of any colour.
const STYLE: &str = "
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } line { stroke: #d8dee4 } .target { stroke: #1f2328 }
.met { fill: #0969da } .missed { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } line { stroke: #30363d } .target { stroke: #e6edf3 }
  .met { fill: #4493f8 } .missed { fill: #f0883e }
}";

pub fn svg(ratios: &[&Ratio]) -> String {
    let bottom = TOP + ROW * ratios.len() as f64;
    let height = bottom + 34.0;
    let title = "Each ratio against its target. Further right is better.";
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">"#
        ),
        format!("<title>{title}</title><style>{STYLE}\n</style>"),
        r#"<rect class="page" width="100%" height="100%" rx="6"/>"#.into(),
        text(16.0, 28.0, "start", title),
    ];
    for (place, label) in TICKS.iter().enumerate() {
        let x = MIDDLE + (place as f64 - DOUBLINGS) * STEP;
        let class = if x == MIDDLE { "target" } else { "tick" };
        lines.push(format!(
            r#"<line class="{class}" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>"#
        ));
        lines.push(text(x, bottom + 18.0, "middle", label));
    }
    for (place, ratio) in ratios.iter().enumerate() {
        lines.extend(bar(ratio, TOP + ROW * place as f64));
    }
    lines.join("\n") + "\n</svg>\n"
}

fn bar(ratio: &Ratio, top: f64) -> [String; 3] {
    let doublings = (ratio.value / ratio.target).log2();
    let length = doublings.clamp(-DOUBLINGS, DOUBLINGS) * STEP;
    let (x, y, width) = (MIDDLE + length.min(0.0), top + 6.0, length.abs().max(1.0));
    let (class, sign) = match ratio.is_met() {
        true => ("met", "≥"),
        false => ("missed", "&lt;"),
    };
    let figures = format!("{} {sign} {}, {class}", figure(ratio.value), ratio.target);
    [
        text(16.0, top + 18.0, "start", ratio.name),
        format!(r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="16"/>"#),
        text(WIDTH - 16.0, top + 18.0, "end", &figures),
    ]
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
