//! The line that a finding is about, with a few around it.
//!
//! Helm does not say which line of a template made what, so a template is laid beside what it rendered.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use crate::finding::{self, Finding, Origin, Place, Source};
use crate::text::clip;
use crate::yaml::{self, Outline};

/// Lines before and after.
const CONTEXT: usize = 2;
const MAX_WIDTH: usize = 140;
/// Laying two texts side by side takes up to the square of their lines. Past this time, the rest is left unmatched.
const TIME_TO_ALIGN: Duration = Duration::from_millis(200);

#[derive(Clone, Default, Serialize)]
pub struct Spot {
    /// The one to edit. `None` if the finding is about no file.
    pub file: Option<String>,
    pub line: usize,
    #[serde(skip)]
    pub excerpt: Option<Excerpt>,
}

#[derive(Clone)]
pub struct Excerpt {
    pub first_line: usize,
    pub lines: Vec<String>,
    /// Which of them the finding is about.
    pub marked: usize,
    /// They are what Helm made, and not the template's.
    pub is_rendered: bool,
}

/// Keeps what it learned of the latest document, since its findings come together.
#[derive(Default)]
pub struct Locator(Option<Document>);

struct Document {
    source: Arc<Source>,
    outline: Outline,
    /// Where each line begins.
    offsets: Vec<usize>,
    template: Option<Template>,
}

struct Template {
    /// Those that may be shown, by their index.
    lines: HashMap<usize, String>,
    /// Which of them made each of the document's, where that can be told.
    origins: Vec<Option<usize>>,
}

impl Locator {
    pub fn find(&mut self, place: &Place, finding: &Finding) -> Spot {
        let template = match &place.template {
            Some(finding::Template::File(path)) => Some(path.as_str()),
            _ => None,
        };
        let mut spot = Spot::of(place);
        let Some(source) = &place.source else {
            return spot;
        };
        let document = match self
            .0
            .take()
            .filter(|latest| Arc::ptr_eq(&latest.source, source))
        {
            Some(latest) => self.0.insert(latest),
            None => self.0.insert(Document::read(source, template)),
        };
        let start = place
            .line
            .unwrap_or(source.first_line)
            .saturating_sub(source.first_line);
        let index = document
            .outline
            .line_of(start, &path_in_document(place, finding));
        let is_own_file = spot.file.as_deref() == Some(place.origin.name());
        if let Some(Template { lines, origins }) = &document.template {
            let nearest = origins.iter().take(index + 1).rev().flatten().next();
            spot.line = nearest.map_or(1, |origin| origin + 1);
            if let Some(Some(origin)) = origins.get(index) {
                spot.excerpt = Excerpt::around(*origin, 1, |index| lines.get(&index).cloned());
                return spot;
            }
        } else if is_own_file && !matches!(place.origin, Origin::ChartArchive(_)) {
            spot.line = source.first_line + index;
        }

        // Nobody has the whole of what Helm rendered, so there the lines are those of the one document.
        let is_rendered = place.template.is_some();
        let first_line = if is_rendered && !is_own_file {
            1
        } else {
            source.first_line
        };
        let excerpt = Excerpt::around(index, first_line, |index| document.shown(index));
        spot.excerpt = excerpt.map(|excerpt| Excerpt {
            is_rendered,
            ..excerpt
        });
        spot
    }
}

impl Spot {
    /// As far as the place alone tells.
    pub fn of(place: &Place) -> Self {
        use finding::Template::{File, Named};

        let (file, line) = match (&place.origin, &place.template) {
            (_, Some(File(template))) => (
                Some(template.clone()),
                place.line.filter(|_| place.source.is_none()),
            ),
            (Origin::ChartFolder(folder), _) => (
                Some(Path::new(folder).join("Chart.yaml").display().to_string()),
                None,
            ),
            (Origin::ChartArchive(archive), _) => (Some(archive.clone()), None),
            (Origin::File(file), _) => (Some(file.clone()), place.line),
            // It was piped in, and Helm's name for the template is the best that there is.
            (Origin::Stream(_), Some(Named(template))) => (Some(template.clone()), None),
            (Origin::Stream(name), None) => (place.line.map(|_| name.clone()), place.line),
            (Origin::Namespace(_) | Origin::Cluster, _) => (None, None),
        };
        Self {
            file,
            line: line.unwrap_or(1),
            excerpt: None,
        }
    }
}

/// A finding about a workload's pod has its path in that pod.
fn path_in_document(place: &Place, finding: &Finding) -> String {
    let path = finding
        .path
        .as_ref()
        .or(finding.near.as_ref())
        .map_or("", String::as_str);
    match (&place.spec_path, path.strip_prefix("spec")) {
        (None, _) => path.into(),
        (Some(spec), Some(rest)) => format!("{spec}{rest}"),
        (Some(spec), None) => format!(
            "{}.{path}",
            spec.rsplit_once('.').map_or("", |(owner, _)| owner)
        ),
    }
}

impl Excerpt {
    /// `line` gives the lines that may be shown. The excerpt ends at any other.
    fn around(
        index: usize,
        first_line: usize,
        line: impl Fn(usize) -> Option<String>,
    ) -> Option<Self> {
        let mut lines = Vec::from_iter((0..index).rev().take(CONTEXT).map_while(&line));
        lines.reverse();
        let marked = lines.len();

        lines.push(line(index)?);
        lines.extend((index + 1..).take(CONTEXT).map_while(&line));
        Some(Self {
            first_line: first_line + index - marked,
            lines,
            marked,
            is_rendered: false,
        })
    }
}

impl Document {
    fn read(source: &Arc<Source>, template: Option<&str>) -> Self {
        let line_ends = source
            .text
            .match_indices('\n')
            .map(|(offset, _)| offset + 1);
        let offsets = [0].into_iter().chain(line_ends).collect();
        let mut document = Self {
            source: source.clone(),
            outline: Outline::of(&source.text),
            offsets,
            template: None,
        };
        let text = template.and_then(|path| yaml::read_file(path.as_ref()).ok());
        document.template = text.map(|text| document.lay_beside(&text));
        document
    }

    fn line(&self, index: usize) -> Option<&str> {
        let end = self
            .offsets
            .get(index + 1)
            .copied()
            .unwrap_or(self.source.text.len());
        self.source
            .text
            .get(*self.offsets.get(index)?..end)
            .filter(|line| !line.is_empty())
    }

    /// Without what may be a credential.
    fn shown(&self, index: usize) -> Option<String> {
        let is_read = self.outline.unread_from.is_none_or(|unread| index < unread);
        let line = clip(self.line(index).filter(|_| is_read)?, MAX_WIDTH);
        Some(match self.outline.secret_from.get(&index) {
            Some(from) => String::from_iter(line.chars().take(*from)) + "…",
            None => line.trim_end().into(),
        })
    }

    fn lay_beside(&self, template: &str) -> Template {
        let lines = Vec::from_iter(template.lines());
        let own = Vec::from_iter((0..).map_while(|index| self.line(index)).map(str::trim));
        // A line that has an action can be recognised only by its key.
        let of_template = Vec::from_iter(lines.iter().map(|line| {
            if line.contains("{{") {
                key_of(line)
            } else {
                line.trim()
            }
        }));
        let literal = HashSet::<_>::from_iter(&of_template);
        let of_document = Vec::from_iter(own.iter().map(|line| {
            if literal.contains(line) {
                line
            } else {
                key_of(line)
            }
        }));

        let (offset, part) = likeliest_part(&of_template, &of_document);
        let origins = matches(&of_document, part, offset);

        // Only this document's outline tells which lines are secret. Any other line may be another Secret's,
        // and an action may hold a literal.
        let mut shown = HashMap::new();
        for (index, origin) in origins.iter().enumerate() {
            let Some(origin) = *origin else { continue };
            let is_secret = self.outline.secret_from.contains_key(&index);
            let line = match self.shown(index) {
                Some(_) if lines[origin].contains("{{") && !is_secret => {
                    Some(clip(lines[origin], MAX_WIDTH))
                }
                rendered => rendered,
            };
            shown.extend(line.map(|line| (origin, line)));
        }
        Template {
            lines: shown,
            origins,
        }
    }
}

fn key_of(line: &str) -> &str {
    line.trim().split_inclusive(':').next().unwrap_or_default()
}

/// A template may have several documents, of which one made this. Returns it with the index of its first line.
fn likeliest_part<'a>(template: &'a [&'a str], document: &[&str]) -> (usize, &'a [&'a str]) {
    let wanted = HashSet::<_>::from_iter(document);
    let mut next = 0;
    let parts = template
        .split_inclusive(|line| line.starts_with("---"))
        .map(|part| {
            next += part.len();
            (next - part.len(), part)
        });
    let best = parts.min_by_key(|(_, part)| {
        let shared = HashSet::<_>::from_iter(part.iter().filter(|line| wanted.contains(line)));
        (Reverse(shared.len()), part.len())
    });
    best.unwrap_or_default()
}

/// For each line of `document`, the line of `part` that is the same, counted from `offset`.
fn matches(document: &[&str], part: &[&str], offset: usize) -> Vec<Option<usize>> {
    let mut origins = vec![None; document.len()];
    let deadline = Instant::now() + TIME_TO_ALIGN;
    for step in capture_diff_slices_deadline(Algorithm::Myers, document, part, Some(deadline)) {
        if let DiffOp::Equal {
            old_index,
            new_index,
            len,
        } = step
        {
            (0..len).for_each(|each| origins[old_index + each] = Some(offset + new_index + each));
        }
    }
    origins
}
