//! Cuts rendered text into pieces as NVIDIA's validator does: at every line that begins with `---`.

const SEPARATOR: &str = "---";
const SOURCE: &str = "# Source: ";

pub struct Piece<'a> {
    pub text: &'a str,
    pub first_line: usize,
    /// The template that Helm names above it.
    pub source: Option<&'a str>,
}

/// The opening `---` belongs to the first piece. The line break before any other belongs to none.
pub fn split(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut rest = text;
    let mut next_line = 1;
    let mut source = None;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        // Two separators in a row have an empty piece between them.
        let (text, after) = match rest.strip_prefix(SEPARATOR) {
            Some(after) if next_line > 1 => ("", after),
            _ => rest.split_once("\n---").unwrap_or((rest, "")),
        };
        let first_line = next_line;
        let following = after.split_once('\n').map_or("", |(_, lines)| lines);
        next_line += rest[..rest.len() - following.len()].matches('\n').count();
        rest = following;
        // Helm names a file of several CRDs only once.
        source = sources(text).next().or(source);
        Some(Piece {
            text,
            first_line,
            source,
        })
    })
}

/// The templates that Helm's `# Source:` lines name. Each begins with its chart's name.
pub fn sources(text: &str) -> impl Iterator<Item = &str> {
    let named = text.lines().filter_map(|line| line.strip_prefix(SOURCE));
    // People also write this word before the address that they copied a manifest from.
    let is_template = |path: &&str| {
        let is_file = [".yaml", ".yml", ".json"]
            .iter()
            .any(|end| path.ends_with(end));
        !path.contains("://") && (is_file || path.contains("templates/"))
    };
    named.map(str::trim).filter(is_template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_have_their_text_line_and_template() {
        let text = "---\n# Source: c/crds/a.yaml\na: 1\n--- # next\nb: 2\n---\n---\nc: 3\n";
        let pieces: Vec<_> = split(text).collect();
        let found: Vec<_> = pieces
            .iter()
            .map(|one| (one.first_line, one.text))
            .collect();
        let first = "---\n# Source: c/crds/a.yaml\na: 1";
        assert_eq!(found, [(1, first), (5, "b: 2"), (7, ""), (8, "c: 3\n")]);
        assert_eq!(pieces[1].source, Some("c/crds/a.yaml"));
    }

    #[test]
    fn a_credit_is_no_template() {
        let text = "# Source: https://example.com/templates/a.yaml\n# Source: the manual\n";
        assert_eq!(sources(text).count(), 0);
    }
}
