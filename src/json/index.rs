//! One pass over a text that checks it is JSON and notes where each value lies.

use wide::u8x16;

/// Deepest nesting of arrays and objects that is read. It also bounds every recursion over a document.
pub const MAX_DEPTH: usize = 120;
/// Most keys and values in one document. It bounds the index at 12 MiB.
pub const MAX_VALUES: usize = 1 << 20;

/// Why a text is not read as JSON.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("it is not JSON: expected {expected} at byte {at}")]
    Unexpected { expected: &'static str, at: usize },
    #[error("it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it holds more than {MAX_VALUES} keys and values")]
    TooManyValues,
}

/// One key or value. Slots are in document order, so a container's children follow it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub start: u32,
    pub end: u32,
    /// The slot after this value and its children; the top bit marks a string with escapes.
    link: u32,
}

const ESCAPED: u32 = 1 << 31;

impl Slot {
    pub fn next(self) -> u32 {
        self.link & !ESCAPED
    }

    pub fn is_escaped(self) -> bool {
        self.link & ESCAPED != 0
    }
}

pub(super) fn index(text: &str) -> Result<Vec<Slot>, SyntaxError> {
    if u32::try_from(text.len()).is_err() {
        return Err(SyntaxError::TooManyValues);
    }
    let slots = Vec::with_capacity((text.len() / 10 + 8).min(1 << 14));
    let mut scanner = Scanner {
        bytes: text.as_bytes(),
        slots,
    };
    let end = scanner.value(0, 0)?;
    match scanner.token(end) {
        (at, _) if at == text.len() => Ok(scanner.slots),
        (at, _) => unexpected("the end of the text", at),
    }
}

/// Each method takes the offset to read at and returns the offset after what it read.
struct Scanner<'a> {
    bytes: &'a [u8],
    slots: Vec<Slot>,
}

type Scan = Result<usize, SyntaxError>;

impl Scanner<'_> {
    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Scan {
        let (start, first) = self.token(at);
        let end = match first {
            b'"' => return self.string(start),
            // managedFields, up to half of a review, is mostly empty objects.
            b'{' if self.byte(start + 1) == b'}' && depth < MAX_DEPTH => start + 2,
            b'{' => return self.container::<b'}'>(start, depth + 1),
            b'[' => return self.container::<b']'>(start, depth + 1),
            b't' => self.word(start, "true")?,
            b'f' => self.word(start, "false")?,
            b'n' => self.word(start, "null")?,
            _ => self.number(start)?,
        };
        self.push(start, end, 0)?;
        Ok(end)
    }

    fn container<const CLOSE: u8>(&mut self, start: usize, depth: usize) -> Scan {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        let slot = self.slots.len();
        self.push(start, start, 0)?;
        let (mut at, first) = self.token(start + 1);
        if first != CLOSE {
            loop {
                if CLOSE == b'}' {
                    at = self.key(at)?;
                }
                let end = self.value(at, depth)?;
                match self.token(end) {
                    (comma, b',') => at = comma + 1,
                    (close, byte) if byte == CLOSE => break at = close,
                    (other, _) => return unexpected("a comma or a closing bracket", other),
                }
            }
        }
        self.slots[slot] = Slot {
            start: start as u32,
            end: at as u32 + 1,
            link: self.slots.len() as u32,
        };
        Ok(at + 1)
    }

    #[inline(always)]
    fn key(&mut self, at: usize) -> Scan {
        let end = match self.token(at) {
            (start, b'"') => self.string(start)?,
            (other, _) => return unexpected("a key in quotes", other),
        };
        match self.token(end) {
            (colon, b':') => Ok(colon + 1),
            (other, _) => unexpected("a colon", other),
        }
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Scan {
        let mut at = start + 1;
        let mut flags = 0;
        loop {
            at = self.plain_text(at);
            match self.byte(at) {
                b'"' => break,
                b'\\' => (at, flags) = (self.escape(at)?, ESCAPED),
                _ => return unexpected("a closing quote", at),
            }
        }
        self.push(start, at + 1, flags)?;
        Ok(at + 1)
    }

    /// Skips to the next quote, backslash or control character, sixteen bytes at a time.
    #[inline(always)]
    fn plain_text(&self, mut at: usize) -> usize {
        while let Some(chunk) = self.bytes.get(at..).and_then(<[u8]>::first_chunk) {
            let chunk = u8x16::from_array(*chunk);
            let hits = chunk.simd_eq(b'"') | chunk.simd_eq(b'\\') | chunk.simd_le(0x1f);
            match hits.to_bitmask() {
                0 => at += 16,
                hits => return at + hits.trailing_zeros() as usize,
            }
        }
        while !matches!(self.byte(at), 0..0x20 | b'"' | b'\\') {
            at += 1;
        }
        at
    }

    fn escape(&self, at: usize) -> Scan {
        if matches!(
            self.byte(at + 1),
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'
        ) {
            return Ok(at + 2);
        }
        match (self.code_unit(at), self.code_unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => Ok(at + 12),
            (Some(0..0xd800 | 0xe000..), _) => Ok(at + 6),
            _ => unexpected("a valid escape", at),
        }
    }

    fn code_unit(&self, at: usize) -> Option<u32> {
        let digits = self.bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, digit| {
            Some(unit * 16 + char::from(*digit).to_digit(16)?)
        })
    }

    fn number(&self, start: usize) -> Scan {
        let mut at = start + usize::from(self.byte(start) == b'-');
        at = match self.byte(at) {
            b'0' => at + 1,
            b'1'..=b'9' => self.digits(at)?,
            _ => return unexpected("a value", at),
        };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    fn digits(&self, start: usize) -> Scan {
        match self
            .bytes
            .iter()
            .skip(start)
            .take_while(|byte| byte.is_ascii_digit())
            .count()
        {
            0 => unexpected("a digit", start),
            count => Ok(start + count),
        }
    }

    fn word(&self, at: usize, word: &'static str) -> Scan {
        let end = at + word.len();
        if self.bytes.get(at..end) == Some(word.as_bytes()) {
            Ok(end)
        } else {
            unexpected("a value", at)
        }
    }

    /// The next byte that is not white space, and its offset.
    #[inline(always)]
    fn token(&self, mut at: usize) -> (usize, u8) {
        loop {
            let byte = self.byte(at);
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return (at, byte);
            }
            at += 1;
        }
    }

    /// Reads NUL past the end, which no rule of the grammar accepts.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn push(&mut self, start: usize, end: usize, flags: u32) -> Result<(), SyntaxError> {
        let count = self.slots.len();
        if count == MAX_VALUES {
            return Err(SyntaxError::TooManyValues);
        }
        self.slots.push(Slot {
            start: start as u32,
            end: end as u32,
            link: (count as u32 + 1) | flags,
        });
        Ok(())
    }
}

#[cold]
fn unexpected<T>(expected: &'static str, at: usize) -> Result<T, SyntaxError> {
    Err(SyntaxError::Unexpected { expected, at })
}
