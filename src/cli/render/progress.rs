//! Shows a run as it goes, so that slow can be told from stuck: on a terminal a line that is
//! drawn again with its time, and otherwise plain lines.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::info;

use super::ui::{self, Ui, printable, wrap};
use crate::adapter::log;
use crate::model::span;
use crate::service::Event;

const INDENT: &str = "        ";
/// A log gets a line this often even if nothing has changed.
const REMINDER: Duration = Duration::from_secs(60);

/// A list can be long, and the run's record has all of it.
fn shortened(text: String) -> String {
    console::truncate_str(&text, 500, " ...").into_owned()
}
pub struct Progress {
    ui: Ui,
    /// The terminal's width, if there is one.
    width: Option<usize>,
    state: RefCell<State>,
}

struct State {
    heading: Option<String>,
    started: Instant,
    /// How long the step may take.
    deadline: Option<Duration>,
    status: String,
    printed: Instant,
    /// The lines at the bottom of the terminal that are drawn again.
    live: Option<ProgressBar>,
}

impl Progress {
    pub fn new(ui: Ui) -> Self {
        let now = Instant::now();
        let state = State {
            heading: None,
            started: now,
            deadline: None,
            status: String::new(),
            printed: now,
            live: None,
        };
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            ui,
            width: ui::width().filter(|_| !dumb && !log::is_on_stderr()),
            state: RefCell::new(state),
        }
    }

    fn timed(state: &State) -> Option<String> {
        Some(format!(
            "{:<50} {:>6}",
            state.heading.as_ref()?,
            span(state.started.elapsed())
        ))
    }

    fn limit(state: &State) -> String {
        state
            .deadline
            .map(|deadline| format!("  (limit {})", span(deadline)))
            .unwrap_or_default()
    }

    fn erase(state: &mut State) {
        state.live.take().inspect(|live| live.finish_and_clear());
    }

    fn draw(&self, state: &mut State) {
        let status = (!state.status.is_empty()).then(|| wrap(INDENT, &printable(&state.status)));
        let timed = Self::timed(state).map(|line| line + &Self::limit(state));
        let text = Vec::from_iter(timed.into_iter().chain(status)).join("\n");
        if self.width.is_some()
            && !text.is_empty()
            && let Ok(style) = ProgressStyle::with_template("{msg}")
        {
            let new = || {
                ProgressBar::no_length()
                    .with_style(style)
                    .with_finish(ProgressFinish::Abandon)
            };
            let live = state.live.get_or_insert_with(new);
            // The line break keeps what others print off the last line.
            live.set_message(format!("{}\n", text.trim_end()));
            live.force_draw();
        }
    }

    fn log(&self, state: &mut State, text: &str) {
        state.printed = Instant::now();
        self.ui
            .note(&format!("{:>7} {text}", span(state.started.elapsed())));
    }

    fn head(&self, state: &mut State, heading: String) {
        if self.width.is_none() {
            self.ui.note(&heading);
        }
        (state.heading, state.started, state.status) =
            (Some(heading), Instant::now(), String::new());
    }

    /// Takes the step in progress off a terminal.
    pub fn clear(&self) {
        Self::erase(&mut self.state.borrow_mut());
    }

    /// Leaves what is on a terminal as it stands.
    pub fn leave(&self) {
        let state = &mut *self.state.borrow_mut();
        (state.heading, state.status, state.live, state.deadline) =
            (None, String::new(), None, None);
    }

    /// Begins a step that has no number.
    pub fn begin(&self, title: &str) {
        info!("step: {title}");
        self.leave();
        self.head(&mut self.state.borrow_mut(), title.into());
    }
    pub fn show(&self, event: Event) {
        let state = &mut *self.state.borrow_mut();
        let event = match event {
            Event::Waiting(text) => Event::Waiting(shortened(text)),
            Event::Acting(text) => Event::Acting(shortened(text)),
            Event::Done(text) => Event::Done(shortened(text)),
            started @ Event::Started { .. } => started,
        };
        match &event {
            Event::Waiting(text) | Event::Acting(text) if *text == state.status => return,
            Event::Started { step, .. } => info!("step: {}", step.title()),
            Event::Waiting(text) | Event::Acting(text) => info!("{text}"),
            Event::Done(evidence) => info!("done: {evidence}"),
        }
        match event {
            Event::Started {
                index,
                of,
                step,
                deadline,
            } => {
                state.deadline = Some(deadline);
                self.head(state, format!("[{index:>2}/{of}] {}", step.title()))
            }

            Event::Waiting(text) | Event::Acting(text) => {
                if self.width.is_none() {
                    let limit = if state.status.is_empty() {
                        Self::limit(state)
                    } else {
                        String::new()
                    };
                    self.log(state, &format!("{text}{limit}"));
                }
                state.status = text;
            }
            Event::Done(evidence) => {
                match (self.width, Self::timed(state)) {
                    (Some(_), Some(line)) => {
                        Self::erase(state);
                        self.ui
                            .note(&format!("{line}  done\n{}", wrap(INDENT, &evidence)));
                    }
                    _ => self.log(state, &format!("done: {evidence}")),
                }
                (state.heading, state.status) = (None, String::new());
            }
        }
        self.draw(state);
    }

    /// Keeps the time on show moving. Never returns.
    pub async fn animate(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let state = &mut *self.state.borrow_mut();
            if self.width.is_some() {
                self.draw(state);
            } else if state.printed.elapsed() >= REMINDER && !state.status.is_empty() {
                let reminder = format!("still: {}{}", state.status, Self::limit(state));
                self.log(state, &reminder);
            }
        }
    }
}
