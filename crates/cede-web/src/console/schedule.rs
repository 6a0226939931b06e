//! Reservations drawn along the coming days. Each has its words above its bar, so that a short one
//! reads as well as a long one.

use cede_engine::{ReservationView, Span, Time, listed};
use maud::{Markup, html};

use super::widgets::{colour, time};

const DAY: Span = Span::hours(24);

/// How one calendar divides its width, from the start of today.
struct Scale {
    title: &'static str,
    columns: u32,
    column: Span,
    /// Of a column's start, for `strftime`.
    format: &'static str,
}

const HOURS: Scale = Scale {
    title: "Today and tomorrow",
    columns: 8,
    column: Span::hours(6),
    format: "%a %H:%M",
};
const DAYS: Scale = Scale {
    title: "The next two weeks",
    columns: 14,
    column: DAY,
    format: "%a %-d",
};

/// `views` are open or yet to come, and each is shown at least once.
pub fn calendar(views: &[ReservationView], now: Time) -> Markup {
    let today = Time(now.0 - now.0.rem_euclid(DAY.0));
    let (near, far) = (today + HOURS.length(), today + DAYS.length());
    let those = |is_shown: &dyn Fn(&ReservationView) -> bool| {
        Vec::from_iter(views.iter().filter(|view| is_shown(view)))
    };
    let outlasts_tomorrow = |view: &ReservationView| view.end.is_none_or(|end| end > near);
    let later = those(&|view| view.start >= far);
    html! {
        (HOURS.draw(today, &those(&|view| view.start < near)))
        (DAYS.draw(today, &those(&|view| view.start < far && outlasts_tomorrow(view))))
        @if !later.is_empty() { h3 { "Later" } @for view in later { div.lane { (words(view)) } } }
    }
}

impl Scale {
    fn length(&self) -> Span {
        self.column * self.columns
    }

    fn draw(&self, today: Time, views: &[&ReservationView]) -> Markup {
        let across =
            |at: Time| (100.0 * (at - today).0 as f64 / self.length().0 as f64).clamp(0.0, 100.0);
        html! { @if !views.is_empty() {
            h3 { (self.title) ", in UTC" }
            div.calendar style={"--columns:" (self.columns)} {
                div.days aria-hidden="true" { @for column in 0..self.columns { span { ((today + self.column * column).timestamp().strftime(self.format).to_string()) } } }
                @for view in views { div.lane {
                    @let (left, right) = (across(view.start), view.end.map_or(100.0, across));
                    (words(view))
                    div.track { i style=(format!("--left:{left:.2}%;width:{:.2}%;background:{}", right - left, colour(&view.project))) {} }
                } }
            }
        } }
    }
}

pub fn nodes(view: &ReservationView) -> String {
    listed(&Vec::from_iter(view.room.keys()))
}

fn words(view: &ReservationView) -> Markup {
    html! { p {
        b { (view.name) } ": "
        @if view.is_maintenance() { "maintenance of " (nodes(view)) }
        @else { (view.gpus) @if view.gpus == 1 { " GPU for " } @else { " GPUs for " } (view.project) }
        " " small { "from " (time(view.start)) @match view.end { Some(end) => { " until " (time(end)) }, None => ", with no end" } }
    } }
}
