//! The objects as admitted. The prose goes to standard error.

use std::io::Write;

use super::{Admission, Renderer, Stream, Style};
use crate::text::printable;

pub struct Yaml;

impl Renderer for Yaml {
    fn prose(&mut self, _: &mut Stream, _: Style, line: &str) {
        _ = writeln!(std::io::stderr(), "{line}");
    }

    fn object(&mut self, out: &mut Stream, admission: &Admission) {
        if admission.is_allowed() {
            let title = printable(&admission.subject.to_string());
            let yaml = out.yaml(&admission.object);
            out.write(&format!("---\n# {title}\n{yaml}"));
        }
    }
}
