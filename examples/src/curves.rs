//! A run's log as a picture.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use nextframe::train::Log;
use plotters::prelude::*;

const PANEL: [usize; 2] = [460, 280];
const COLUMNS: usize = 2;
/// The most points in a line.
const POINTS: usize = 500;
const COLOURS: [RGBColor; 2] = [RGBColor(0, 100, 190), RGBColor(230, 120, 0)];

/// Draws the loss with any validation loss, and then each term, against the steps.
pub fn plot(log: &Path, picture: &Path) -> Result<()> {
    let rows = Log::read(log)?;
    let line = |name: &str| {
        let points = rows.iter().filter_map(|row| Some((*row.get("steps")?, *row.get(name)?)));
        let points: Vec<_> = points.collect();
        let every = points.len().div_ceil(POINTS).max(1);
        points.into_iter().rev().step_by(every).collect::<Vec<_>>()
    };
    let own = ["steps", "seconds", "learning_rate", "loss", "last_loss", "validation_loss"];
    let names: BTreeSet<_> = rows.iter().flat_map(|row| row.keys().map(String::as_str)).collect();
    let mut panels =
        vec![["loss", "validation_loss"].into_iter().filter(|name| names.contains(name)).collect()];
    panels.extend(names.iter().filter(|name| !own.contains(name)).map(|name| vec![*name]));

    let (grid, mut svg) = ((panels.len().div_ceil(COLUMNS), COLUMNS), String::new());
    {
        let size = ((grid.1 * PANEL[0]) as u32, (grid.0 * PANEL[1]) as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (names, panel) in panels.iter().zip(page.split_evenly(grid)) {
            let lines: Vec<_> = names.iter().map(|name| line(name)).collect();
            let (steps, top) = lines
                .iter()
                .flatten()
                .fold((1.0, 1e-6), |(steps, top), point| (point.0.max(steps), point.1.max(top)));
            let mut chart = ChartBuilder::on(&panel)
                .margin(16)
                .x_label_area_size(40)
                .y_label_area_size(56)
                .build_cartesian_2d(0.0..steps, 0.0..1.05 * top)?;
            // plotters never returns from an axis of integers with no light lines.
            let whole =
                |steps: &f64| if steps.fract() == 0.0 { steps.to_string() } else { String::new() };
            let mut mesh = chart.configure_mesh();
            mesh.x_label_formatter(&whole);
            mesh.x_desc("steps").x_labels(6).y_labels(6).label_style(("sans-serif", 14));
            mesh.max_light_lines(0).light_line_style(TRANSPARENT).draw()?;
            for ((name, points), colour) in names.iter().zip(lines).zip(COLOURS) {
                let (style, dots) =
                    (colour.filled().stroke_width(2), if points.len() < 30 { 3 } else { 0 });
                chart
                    .draw_series(LineSeries::new(points, style).point_size(dots))?
                    .label(*name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::LowerLeft).label_font(("sans-serif", 14));
            legend.background_style(WHITE.mix(0.8)).draw()?;
        }
    }
    std::fs::write(picture, svg).with_context(|| format!("cannot write {}", picture.display()))
}
