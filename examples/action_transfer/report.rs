//! The curve as JSON, as a table and as a plot.

use std::path::Path;

use anyhow::{Context, Result};
use nextframe_examples::text_score;
use plotters::prelude::*;
use serde_json::{Value, json};

use crate::curve::Row;
use crate::task::Task;

const LINES: [(&str, RGBColor); 3] = [
    ("single frame", RGBColor(150, 150, 150)),
    ("from scratch", RGBColor(230, 120, 0)),
    ("pretrained", RGBColor(0, 100, 190)),
];

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The mean over the seeds of what pretraining gains on the same subset, and its standard error.
fn gain(row: &Row) -> (f64, Option<f64>) {
    let [_, scratch, pretrained] = &row.accuracies;
    let gains: Vec<_> =
        pretrained.iter().zip(scratch).map(|(with, without)| with - without).collect();
    let (gain, seeds) = (mean(&gains), gains.len() as f64);
    let squares: f64 = gains.iter().map(|each| (each - gain).powi(2)).sum();
    (gain, (gains.len() > 1).then(|| (squares / (seeds - 1.0) / seeds).sqrt()))
}

pub fn json(rows: &[Row], task: &Task) -> Value {
    let row = |row: &Row| {
        let ([single_frame, scratch, pretrained], (gain, error)) =
            (row.accuracies.each_ref().map(|all| mean(all)), gain(row));
        json!({
            "per_class": row.per_class,
            "single_frame": single_frame,
            "scratch": scratch,
            "pretrained": pretrained,
            "gain": gain,
            "gain_stderr": error,
            "seeds": row.accuracies[0].len(),
            "rates": { "single_frame": row.rates[0], "scratch": row.rates[1], "pretrained": row.rates[2] },
        })
    };
    json!({
        "source": task.source,
        "input": task.input,
        "classes": task.actions.classes.len(),
        "train_clips": task.actions.train.len(),
        "test_clips": task.actions.test.len(),
        "skipped": task.skipped,
        "rows": rows.iter().map(row).collect::<Value>(),
    })
}

pub fn table(rows: &[Row]) -> String {
    let mut table = "per_class  single_frame  scratch  pretrained    gain  stderr".to_owned();
    for row in rows {
        let ([single_frame, scratch, pretrained], (gain, error)) =
            (row.accuracies.each_ref().map(|all| mean(all)), gain(row));
        let (size, error) = (row.per_class, text_score(error, 1));
        table += &format!(
            "\n{size:9}  {single_frame:12.1}  {scratch:7.1}  {pretrained:10.1}  {gain:+6.1}  {error:>6}"
        );
    }
    table
}

pub fn plot(rows: &[Row], path: &Path) -> Result<()> {
    let sizes: Vec<_> = rows.iter().map(|row| row.per_class as f64).collect();
    let across =
        (sizes[0] / 1.2..sizes[sizes.len() - 1] * 1.2).log_scale().with_key_points(sizes.clone());
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (640, 420)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .margin(16)
            .x_label_area_size(48)
            .y_label_area_size(56)
            .build_cartesian_2d(across, 0.0..100.0)?;
        let whole = |value: &f64| format!("{value:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("labelled videos per class")
            .y_desc("test accuracy, %")
            .label_style(("sans-serif", 16));
        mesh.x_label_formatter(&whole)
            .y_label_formatter(&whole)
            .max_light_lines(0)
            .light_line_style(TRANSPARENT)
            .draw()?;
        for (line, (name, colour)) in LINES.into_iter().enumerate().rev() {
            let points =
                sizes.iter().zip(rows).map(|(size, row)| (*size, mean(&row.accuracies[line])));
            let style = colour.filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style).point_size(4))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 16))
            .background_style(WHITE)
            .draw()?;
    }
    std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}
