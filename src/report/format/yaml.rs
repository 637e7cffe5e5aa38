//! The objects as admitted. The prose goes to standard error.
use super::prose::Prose;
use super::{Ending, Event, Output, Renderer, Stream};
use crate::text::printable;

pub struct Yaml {
    out: Stream,
    prose: Prose,
}

impl Yaml {
    pub fn new(output: &Output) -> Self {
        Self {
            out: Stream::new(),
            prose: Prose::new(output, Stream::of_errors()).without_diffs(),
        }
    }
}

impl Renderer for Yaml {
    fn take(&mut self, event: Event) {
        match &event {
            Event::Values { text, .. } => return self.out.write(text),
            Event::Object { admission, .. } if admission.is_allowed() => {
                let title = printable(&admission.subject.to_string());
                let yaml = self.out.yaml(&admission.object);
                self.out.write(&format!("---\n# {title}\n{yaml}"));
            }
            _ => {}
        }
        self.prose.take(event);
    }

    fn finish(self: Box<Self>, ending: &Ending) -> anyhow::Result<()> {
        // The objects are what was asked for, and a closed standard error does not spoil them.
        _ = Box::new(self.prose).finish(ending);
        self.out.finish()
    }
}
