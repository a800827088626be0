//! The distributions of time and sends over the generated runs, for relent and the loops.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use relent_bench::generated::Score;

use crate::distribution::{PATIENCE, Run, WIDTHS};

/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const OURS: RGBColor = RGBColor(0, 114, 178);
const LOOPS: [RGBColor; 4] =
    [RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167), RGBColor(213, 94, 0)];

/// Draws only the runs that every sender made.
pub fn draw(runs: &[Run], path: &Path) -> Result<()> {
    let runs: Vec<&Run> = runs.iter().filter(|run| run.is_sampled).collect();
    let mut senders =
        vec![("relent".to_owned(), OURS.stroke_width(3), runs.iter().map(|run| run.ours).collect())];
    for (at, (width, colour)) in WIDTHS.into_iter().zip(LOOPS).enumerate() {
        let scores: Vec<Score> = runs.iter().map(|run| run.loops[at]).collect();
        senders.push((format!("backon loop, {width} wide"), colour.stroke_width(1), scores));
    }
    // A sender that left entries unwritten never finished.
    let time: fn(&Score) -> f64 = |score| if score.failed > 0 { f64::INFINITY } else { score.time };
    let figures = [("time ÷ an ideal sender's", time), ("sends per entry", |score| score.sends)];

    let page = SVGBackend::new(path, (900, 360)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("{} generated runs: higher and further left is better", runs.len());
    let page = page.titled(&title, ("sans-serif", 20))?;
    for (panel, (label, figure)) in page.split_evenly((1, 2)).iter().zip(figures) {
        let mut chart = ChartBuilder::on(panel)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(1.0..PATIENCE, 0.0..100.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(label).y_desc("% of runs at or under").label_style(("sans-serif", 14));
        mesh.x_labels(7).y_labels(6).y_label_formatter(&|share| format!("{share:.0}"));
        mesh.light_line_style(TRANSPARENT).draw()?;
        for (name, style, scores) in &senders {
            let (style, steps) =
                (*style, (0..=150).map(|step| 1.0 + (PATIENCE - 1.0) * f64::from(step) / 150.0));
            let share = |most: f64| scores.iter().filter(|score| figure(score) <= most).count() as f64;
            let points = steps.map(|most| (most, share(most) * 100.0 / scores.len() as f64));
            let line = chart.draw_series(LineSeries::new(points, style))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 14));
        legend.background_style(WHITE.mix(0.8)).draw()?;
    }
    Ok(page.present()?)
}
