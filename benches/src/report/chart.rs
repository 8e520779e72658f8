//! A group of bars for each case. A bar is the median, and its line spans all runs.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::grid::Figure;

/// They can be told apart with the common kinds of colour blindness.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(150, 150, 150),
];
/// The part of a case's room that its bars fill.
const GROUP_WIDTH: f64 = 0.8;
const FONT: (&str, u32) = ("sans-serif", 16);

pub(super) fn draw(figure: &Figure, path: &Path) -> Result<(), Box<dyn Error>> {
    let Figure { cases, contenders, .. } = figure;
    let cells =
        cases.iter().flat_map(|case| contenders.iter().map(|contender| figure.samples(case, contender)));
    let top = cells.map(|samples| samples.highest()).fold(f64::MIN_POSITIVE, f64::max);
    let area = SVGBackend::new(path, (760, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(&figure.title, (FONT.0, 20))
        .margin(12)
        .x_label_area_size(24)
        .y_label_area_size(64)
        // The room on top is the legend's.
        .build_cartesian_2d(0.0..cases.len() as f64, 0.0..top * 1.35)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().x_labels(0).max_light_lines(0).y_labels(6).label_style(FONT);
    mesh.y_label_formatter(&|value| value.to_string()).draw()?;

    let width = GROUP_WIDTH / contenders.len() as f64;
    for (column, (contender, colour)) in contenders.iter().zip(COLOURS.into_iter().cycle()).enumerate() {
        let first = (1.0 - GROUP_WIDTH) / 2.0 + width * column as f64;
        let bars = || {
            cases.iter().zip(0..).map(|(case, row)| (first + f64::from(row), figure.samples(case, contender)))
        };
        chart
            .draw_series(bars().map(|(left, runs)| {
                Rectangle::new([(left, 0.0), (left + width, runs.median())], colour.filled())
            }))?
            .label(contender)
            .legend(move |(x, y)| Rectangle::new([(x, y - 6), (x + 12, y + 6)], colour.filled()));
        chart.draw_series(bars().map(|(left, runs)| {
            PathElement::new([runs.lowest(), runs.highest()].map(|end| (left + width / 2.0, end)), BLACK)
        }))?;
    }
    let centred = TextStyle::from(FONT).pos(Pos::new(HPos::Center, VPos::Top));
    for (case, row) in cases.iter().zip(0..) {
        let (x, y) = chart.backend_coord(&(f64::from(row) + 0.5, 0.0));
        area.draw_text(case, &centred, (x, y + 8))?;
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).background_style(WHITE).draw()?;
    Ok(area.present()?)
}
