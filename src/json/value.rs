//! Values that read their own writes. Cloning one is cheap; a write copies only what lies on its path.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::document::{Children, Span};
use crate::text::clip;

/// Most keys in an object that is read as a map. Each takes about a hundred bytes there.
const MAX_MEMBERS: usize = 1 << 16;

/// A JSON value. As in Kubernetes, `null` and an absent field are the same, and read as empty.
#[derive(Clone, Default)]
pub struct Value<'a>(pub(super) Node<'a>);

#[derive(Clone, Default)]
pub(super) enum Node<'a> {
    #[default]
    Absent,
    /// Untouched input, never `null`.
    Input(Span<'a>),
    Bool(bool),
    Int(i64),
    Str(Cow<'a, str>),
    Object(Rc<Object<'a>>),
    Array(Rc<Array<'a>>),
}

/// Changes laid over an input object, if there is one.
#[derive(Clone)]
pub(super) struct Object<'a> {
    pub base: Option<Span<'a>>,
    /// Sorted by key. An absent value is a removal.
    pub edits: Vec<(Cow<'a, str>, Value<'a>)>,
}

#[derive(Clone)]
pub(super) struct Array<'a> {
    pub base: Option<Span<'a>>,
    pub items: Vec<Value<'a>>,
}

/// A field is not what its reader needs.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(Box<str>);

type Result<T, E = Mismatch> = std::result::Result<T, E>;

pub fn object<'a, const N: usize>(members: [(&'a str, Value<'a>); N]) -> Value<'a> {
    let mut edits: Vec<_> = members
        .into_iter()
        .map(|(key, value)| (Cow::Borrowed(key), value))
        .collect();
    edits.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Value(Node::Object(Rc::new(Object { base: None, edits })))
}

pub fn array<'a>(items: impl IntoIterator<Item = Value<'a>>) -> Value<'a> {
    Value(Node::Array(Rc::new(Array {
        base: None,
        items: items.into_iter().collect(),
    })))
}

/// Reading.
impl<'a> Value<'a> {
    pub fn is_absent(&self) -> bool {
        matches!(self.0, Node::Absent)
    }

    pub fn is_object(&self) -> bool {
        self.shape() == b'{'
    }

    pub fn is_list(&self) -> bool {
        self.shape() == b'['
    }

    pub fn get(&self, key: &str) -> Result<Self> {
        let (base, edits) = self.layers()?;
        Ok(match edits.binary_search_by(|edit| (*edit.0).cmp(key)) {
            Ok(found) => edits[found].1.clone(),
            Err(_) => base
                .and_then(|base| base.member(key))
                .map(Self::from)
                .unwrap_or_default(),
        })
    }

    pub fn at(&self, path: &[&str]) -> Result<Self> {
        path.iter()
            .try_fold(self.clone(), |value, key| value.get(key))
    }

    /// The string under `key`, empty if it is absent.
    pub fn text(&self, key: &str) -> Result<Cow<'a, str>> {
        Ok(self.get(key)?.string()?.unwrap_or_default())
    }

    pub fn string(&self) -> Result<Option<Cow<'a, str>>> {
        match &self.0 {
            Node::Absent => Ok(None),
            Node::Str(text) => Ok(Some(text.clone())),
            Node::Input(span) if span.first_byte() == b'"' => Ok(Some(span.string())),
            _ => Err(self.must_be("a string")),
        }
    }

    /// A number as it is written.
    pub fn number(&self) -> Option<Cow<'a, str>> {
        match &self.0 {
            Node::Int(number) => Some(number.to_string().into()),
            Node::Input(span) if matches!(span.first_byte(), b'-' | b'0'..=b'9') => {
                Some(span.text().into())
            }
            _ => None,
        }
    }

    pub fn integer(&self) -> Result<Option<i64>> {
        match self.number().and_then(|text| text.parse().ok()) {
            None if !self.is_absent() => Err(self.must_be("a whole number")),
            number => Ok(number),
        }
    }

    pub fn is_true(&self) -> Result<bool> {
        match &self.0 {
            Node::Absent => Ok(false),
            Node::Bool(value) => Ok(*value),
            Node::Input(span) if matches!(span.first_byte(), b't' | b'f') => {
                Ok(span.first_byte() == b't')
            }
            _ => Err(self.must_be("true or false")),
        }
    }

    pub fn items(&self) -> Result<impl Iterator<Item = Self> + use<'a>> {
        match &self.0 {
            Node::Absent => Ok(Items::None),
            Node::Array(array) => Ok(Items::Edited(array.clone(), 0)),
            Node::Input(span) if span.first_byte() == b'[' => Ok(Items::Input(span.children())),
            _ => Err(self.must_be("a list")),
        }
    }

    /// The position and value of the first item that passes `test`.
    pub fn find(
        &self,
        mut test: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<Option<(usize, Self)>> {
        for (position, item) in self.items()?.enumerate() {
            if test(&item)? {
                return Ok(Some((position, item)));
            }
        }
        Ok(None)
    }

    pub fn any(&self, test: impl FnMut(&Self) -> Result<bool>) -> Result<bool> {
        Ok(self.find(test)?.is_some())
    }

    pub fn members(&self) -> Result<BTreeMap<Cow<'a, str>, Self>> {
        let (base, edits) = self.layers()?;
        let input = base
            .into_iter()
            .flat_map(Span::members)
            .map(|(key, value)| (key.string(), value.into()));
        let mut members = BTreeMap::new();
        for (key, value) in input.chain(edits.iter().cloned()) {
            if value.is_absent() {
                members.remove(&key)
            } else {
                members.insert(key, value)
            };
            if members.len() > MAX_MEMBERS {
                return Err(self.must_be(&format!("an object of at most {MAX_MEMBERS} keys")));
            }
        }
        Ok(members)
    }

    /// How many keys and values the input has from here down, at any depth. Parsed into a tree, each
    /// can take hundreds of bytes, so this is what to limit first.
    pub fn count_values(&self) -> usize {
        self.origin().map_or(0, Span::count_values)
    }

    /// The error for a value that is not what its reader needs, with its path.
    #[cold]
    pub fn must_be(&self, expected: &str) -> Mismatch {
        let path = self
            .origin()
            .map(|origin| clip(&origin.path(), 500))
            .filter(|path| !path.is_empty());
        Mismatch(
            format!(
                "{} must be {expected}",
                path.as_deref().unwrap_or("the value")
            )
            .into(),
        )
    }

    /// The input that this value is, or was made from by editing.
    pub(super) fn origin(&self) -> Option<Span<'a>> {
        match &self.0 {
            Node::Input(span) => Some(*span),
            Node::Object(object) => object.base,
            Node::Array(array) => array.base,
            _ => None,
        }
    }

    #[expect(clippy::type_complexity, reason = "the two fields of an Object")]
    fn layers(&self) -> Result<(Option<Span<'a>>, &[(Cow<'a, str>, Self)])> {
        match &self.0 {
            Node::Absent => Ok((None, &[])),
            Node::Object(object) => Ok((object.base, &object.edits)),
            Node::Input(span) if span.first_byte() == b'{' => Ok((Some(*span), &[])),
            _ => Err(self.must_be("an object")),
        }
    }
}

/// Writing. An absent value becomes an object or a list when something is put in it, and not before.
impl<'a> Value<'a> {
    pub fn set(&mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Self>) -> Result<()> {
        let key = key.into();
        let value = value.into();
        match &mut self.0 {
            Node::Absent if value.is_absent() => {}
            Node::Object(object) => {
                let edits = &mut Rc::make_mut(object).edits;
                match edits.binary_search_by(|edit| edit.0.cmp(&key)) {
                    Ok(found) => edits[found].1 = value,
                    Err(gap) => edits.insert(gap, (key, value)),
                }
            }
            _ => {
                self.0 = Node::Object(Rc::new(Object {
                    base: self.layers()?.0,
                    edits: vec![(key, value)],
                }))
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, key: impl Into<Cow<'a, str>>) -> Result<()> {
        self.set(key, Self::default())
    }

    /// Lets `change` work on the value at the end of `path`.
    pub fn edit<T, E: From<Mismatch>>(
        &mut self,
        path: &[&'a str],
        change: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some((key, rest)) = path.split_first() else {
            return change(self);
        };
        let mut child = self.get(key)?;
        let input = match child.0 {
            Node::Input(span) => Some(span),
            Node::Absent => None,
            // Dropping our own reference lets the child change in place.
            _ => self.remove(*key).map(|()| None)?,
        };
        let was_absent = child.is_absent();
        let result = child.edit(rest, change);
        let untouched = match child.0 {
            Node::Input(span) => input.is_some_and(|input| input.is(span)),
            Node::Absent => was_absent,
            _ => false,
        };
        if !untouched {
            self.set(*key, child)?;
        }
        result
    }

    /// The items of this list, to change at will. An absent list becomes an empty one.
    pub fn list(&mut self) -> Result<&mut Vec<Self>> {
        if !matches!(self.0, Node::Array(_)) {
            // With room for a few more, the usual appends do not double a long list.
            let mut items = Vec::with_capacity(self.items()?.count() + 4);
            items.extend(self.items()?);
            let base = self.origin();
            self.0 = Node::Array(Rc::new(Array { base, items }));
        }
        match self {
            Self(Node::Array(array)) => Ok(&mut Rc::make_mut(array).items),
            other => Err(other.must_be("a list")),
        }
    }

    pub fn push(&mut self, item: impl Into<Self>) -> Result<()> {
        self.list().map(|items| items.push(item.into()))
    }

    /// Puts `item` at `position`, or at the end if there is none.
    pub fn put(&mut self, position: Option<usize>, item: Self) -> Result<()> {
        let items = self.list()?;
        match position.and_then(|position| items.get_mut(position)) {
            Some(old) if *old == item => {}
            Some(old) => *old = item,
            None => items.push(item),
        }
        Ok(())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let verdicts = self
            .items()?
            .map(|item| keep(&item))
            .collect::<Result<Vec<bool>>>()?;
        if verdicts.contains(&false) {
            let mut verdicts = verdicts.into_iter();
            self.list()?.retain(|_| verdicts.next() == Some(true));
        }
        Ok(())
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Node::Input(a), Node::Input(b)) if a.is(*b) || a.text() == b.text() => return true,
            (Node::Object(a), Node::Object(b)) if Rc::ptr_eq(a, b) => return true,
            (Node::Array(a), Node::Array(b)) if Rc::ptr_eq(a, b) => return true,
            _ => {}
        }
        match (self.shape(), other.shape()) {
            (a, b) if a != b => false,
            (b'{', _) => same_members(self, other).unwrap_or(false),
            (b'[', _) => self
                .items()
                .into_iter()
                .flatten()
                .eq(other.items().into_iter().flatten()),
            (b'"', _) => self.string().ok() == other.string().ok(),
            _ => self.number() == other.number(),
        }
    }
}

fn same_members<'a>(a: &Value<'a>, b: &Value<'a>) -> Result<bool> {
    let (a_base, a_edits) = a.layers()?;
    let (b_base, b_edits) = b.layers()?;
    let share_input = a_base.zip(b_base).is_some_and(|(a, b)| a.is(b));
    // A search for each of many edits would be quadratic.
    if !share_input || a_edits.len() + b_edits.len() > 32 {
        return Ok(a.members()? == b.members()?);
    }
    // Two versions of one input can differ only where one of them was edited.
    for (key, value) in b_edits {
        if a.get(key)? != *value {
            return Ok(false);
        }
    }
    for (key, value) in a_edits {
        let was_compared = b_edits.iter().any(|edit| edit.0 == *key);
        if !was_compared && b.get(key)? != *value {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Value<'_> {
    /// The byte that this kind of value starts with; `0` for every number.
    fn shape(&self) -> u8 {
        match &self.0 {
            Node::Input(span) if !matches!(span.first_byte(), b'-' | b'0'..=b'9') => {
                span.first_byte()
            }
            Node::Input(_) | Node::Int(_) => b'0',
            Node::Absent => b'n',
            Node::Bool(true) => b't',
            Node::Bool(false) => b'f',
            Node::Str(_) => b'"',
            Node::Object(_) => b'{',
            Node::Array(_) => b'[',
        }
    }
}

enum Items<'a> {
    None,
    Input(Children<'a>),
    Edited(Rc<Array<'a>>, usize),
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        match self {
            Self::None => None,
            Self::Input(children) => children.next().map(Value::from),
            Self::Edited(array, position) => {
                *position += 1;
                array.items.get(*position - 1).cloned()
            }
        }
    }
}

impl<'a> From<Span<'a>> for Value<'a> {
    fn from(span: Span<'a>) -> Self {
        Self(if span.first_byte() == b'n' {
            Node::Absent
        } else {
            Node::Input(span)
        })
    }
}

impl<'a> From<Cow<'a, str>> for Value<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self(Node::Str(text))
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Cow::Borrowed(text).into()
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Cow::<str>::Owned(text).into()
    }
}

impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self(Node::Bool(value))
    }
}

impl From<i64> for Value<'_> {
    fn from(value: i64) -> Self {
        Self(Node::Int(value))
    }
}
