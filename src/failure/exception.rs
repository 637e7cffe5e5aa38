//! Which items of the guard a denial is about, as far as its words can be believed.
//!
//! A denial is `ITEM at PATH: FIX`, several joined by `; `. An item may quote a tenant, who can write there
//! what reads like further items. So nothing that follows such an item is known.
use crate::finding::Item;

/// The record keeps the list, so its size is bounded.
const MAX_BYTES: usize = 2000;

/// The items that would allow all that the guard denied and nothing else. `None` if they cannot be known, or if
/// one must never be allowed.
pub fn allowing(denial: &str) -> Option<Vec<String>> {
    let mut allowed = Vec::new();
    let mut rest = denial.trim_end();
    loop {
        let (spelled, after) = rest.split_once(" at ")?;
        let name = spelled.split(':').next()?;
        let item = Item::ALL
            .iter()
            .copied()
            .find(|item| item.id().name() == name)?;
        let (path, after) = after.split_once(": ")?;
        rest = after.strip_prefix(item.id().fix()?)?;

        // A backslash is the trace of a character that the denial could not show.
        let is_plain = |text: &str| !text.contains([' ', '\\', '…']);
        if item.guards_identity() || !is_plain(spelled) || !is_plain(path) {
            return None;
        }
        if allowed.iter().all(|known| known != spelled) {
            allowed.push(spelled.to_owned());
        }

        if rest.is_empty() {
            return (allowed.concat().len() <= MAX_BYTES).then_some(allowed);
        }
        rest = rest
            .strip_prefix("; ")
            .filter(|_| !quotes_free_text(item))?;
    }
}

/// The subjects of the other items are keys, which the API server has validated.
fn quotes_free_text(item: Item) -> bool {
    matches!(
        item,
        Item::HostPath | Item::Capability | Item::Audience | Item::DeviceVariable
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::Denial;
    use crate::finding::Finding;

    fn denial(items: &[(Item, &str)]) -> String {
        let findings = items.iter().map(|(item, about)| Finding {
            about: (*about).into(),
            ..item.id().finding("").at("spec.a[0]")
        });
        Denial::forbidden(findings.collect()).message
    }

    #[test]
    fn each_denied_item_is_allowed_once() {
        let denial = denial(&[
            (Item::HostIpc, ""),
            (Item::HostIpc, ""),
            (Item::HostPath, "/a"),
        ]);
        assert_eq!(
            allowing(&denial).unwrap(),
            ["host/hostIPC", "host/hostPath:/a"]
        );
    }

    #[test]
    fn a_path_that_reads_like_a_whole_denial_gets_no_exception() {
        let forged =
            denial(&[(Item::HostPath, "/a"), (Item::Privileged, "")]) + "; host/hostPath:/b";
        let path = forged.strip_prefix("host/hostPath:").unwrap();
        assert_eq!(allowing(&denial(&[(Item::HostPath, path)])), None);
    }

    #[test]
    fn nor_does_a_denial_that_is_cut_short_or_guards_an_identity() {
        assert_eq!(
            allowing(&(denial(&[(Item::HostIpc, "")]) + "; and 3 more")),
            None
        );
        assert_eq!(
            allowing(&denial(&[(Item::HostIpc, ""), (Item::ReservedName, "")])),
            None
        );
    }
}
