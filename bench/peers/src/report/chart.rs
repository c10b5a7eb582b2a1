//! CPU per request as an SVG chart, a panel for each row.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::number;
use crate::harness::results::{Results, RowResult};
use crate::plan::table::NGINX_PREFIX;
use crate::plan::target::Metric;

const COLUMNS: usize = 2;
const PANEL_WIDTH: u32 = 480;
const LINE_HEIGHT: u32 = 20;
const OURS: RGBColor = RGBColor(0, 114, 178);
const THEIRS: RGBColor = RGBColor(110, 110, 110);

struct Bar {
    label: String,
    is_ringfetch: bool,
    cpu: f64,
    user: f64,
}

struct Panel<'a> {
    row: &'a RowResult,
    bars: Vec<Bar>,
    /// The CPU time of a bar of full length.
    scale: f64,
}

pub fn draw(results: &Results, path: &Path) -> Result<()> {
    let bands = arrange_panels(results);
    ensure!(!bands.is_empty(), "no CPU figures to draw");
    let height = |band: &Vec<Panel>| {
        LINE_HEIGHT * (2 + band.iter().map(|panel| panel.bars.len()).fold(0, usize::max) as u32)
    };
    let header = 2 * LINE_HEIGHT;
    let total = header + bands.iter().map(height).sum::<u32>();
    let page = SVGBackend::new(path, (PANEL_WIDTH * COLUMNS as u32, total)).into_drawing_area();
    page.fill(&WHITE)?;
    let caption = "Client CPU per request in µs: less is better. \
                   Blue is ringfetch; solid is user time, pale is kernel time.";
    page.draw_text(caption, &("sans-serif", 17).into(), (10, 12))?;

    let mut rest = page.split_vertically(header).1;
    for band in &bands {
        let (strip, below) = rest.split_vertically(height(band));
        for (area, panel) in strip.split_evenly((1, COLUMNS)).iter().zip(band) {
            draw_panel(area, panel)?;
        }
        rest = below;
    }
    Ok(page.present()?)
}

/// First the rows that ran on both origins, side by side on one scale, and then the others.
fn arrange_panels(results: &Results) -> Vec<Vec<Panel<'_>>> {
    let panels = results.rows.iter().filter_map(|row| {
        let bars = bars(row);
        let scale = bars.iter().map(|bar| bar.cpu).reduce(f64::max)?;
        Some(Panel { row, bars, scale })
    });
    let (mut bands, mut unpaired) = (Vec::new(), Vec::<Panel>::new());
    for panel in panels {
        let spinning_name = panel.row.name.strip_prefix(NGINX_PREFIX);
        match unpaired.iter().position(|other| Some(&*other.row.name) == spinning_name) {
            Some(index) => {
                let spinning = unpaired.remove(index);
                let scale = spinning.scale.max(panel.scale);
                bands.push(vec![Panel { scale, ..spinning }, Panel { scale, ..panel }]);
            }
            None => unpaired.push(panel),
        }
    }
    while !unpaired.is_empty() {
        bands.push(unpaired.drain(..COLUMNS.min(unpaired.len())).collect());
    }
    bands
}

fn bars(row: &RowResult) -> Vec<Bar> {
    let bars = row.entries.iter().filter_map(|entry| {
        let user = entry.figure(Metric::User).unwrap_or(0.0);
        let (label, is_ringfetch) = (entry.label(), entry.client.is_ringfetch());
        Some(Bar { label, is_ringfetch, cpu: entry.figure(Metric::Cpu)?, user })
    });
    bars.collect()
}

fn draw_panel(area: &DrawingArea<SVGBackend<'_>, Shift>, panel: &Panel) -> Result<()> {
    area.draw_text(&panel.row.title, &("sans-serif", 16, FontStyle::Bold).into(), (10, 2))?;
    let x = |value: f64| 120 + (value / panel.scale * f64::from(PANEL_WIDTH - 180)) as i32;
    let label = |side| TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center));
    for (line, bar) in (1..).zip(&panel.bars) {
        let y = (line * LINE_HEIGHT + LINE_HEIGHT / 2) as i32;
        let colour = if bar.is_ringfetch { OURS } else { THEIRS };
        for (value, opacity) in [(bar.cpu, 0.45), (bar.user, 1.0)] {
            let corners = [(x(0.0), y - 7), (x(value), y + 7)];
            area.draw(&Rectangle::new(corners, colour.mix(opacity).filled()))?;
        }
        area.draw_text(&bar.label, &label(HPos::Right), (x(0.0) - 6, y))?;
        area.draw_text(&number(bar.cpu), &label(HPos::Left), (x(bar.cpu) + 6, y))?;
    }
    Ok(())
}
