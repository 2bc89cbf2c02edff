//! Cutting the items out of a JSON list as its text arrives, so that only one is held at a time.
//!
//! serde_json can stream only from a blocking reader, and would buffer a string of any length.

/// Few objects are larger than this.
pub const LARGE_BYTES: usize = 128 << 10;
/// Well above any object that an API server stores.
pub const MAX_ITEM_BYTES: usize = 16 << 20;
/// Only what was stored compressed is larger.
const RARE_BYTES: usize = 2 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("one of its items is larger than the limit of 16 MiB")]
pub struct TooLarge;

/// Follows strings and nesting, and checks nothing else: whoever parses the pieces does that.
#[derive(Default)]
pub struct Splitter {
    list_depth: usize,
    depth: usize,
    in_list: bool,
    in_string: bool,
    is_escaped: bool,
    /// The start of an item that the last chunk left unfinished.
    item: Vec<u8>,
    envelope: Vec<u8>,
}

impl Splitter {
    /// For a list that is the whole text (`list_depth` 1), or a field of the outermost object (2).
    pub fn new(list_depth: usize) -> Self {
        Self {
            list_depth,
            ..Self::default()
        }
    }

    /// Visits the text of each item that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8], mut visit: impl FnMut(&[u8])) -> Result<(), TooLarge> {
        let (mut start, mut next) = (0, 0);
        while next < chunk.len() {
            if self.in_string {
                next += self.skip_string(&chunk[next..]);
                continue;
            }
            let (at, byte) = (next, chunk[next]);
            next += 1;
            match byte {
                b'"' => self.in_string = true,
                b'[' if self.depth + 1 == self.list_depth => {
                    append(&mut self.envelope, &chunk[start..next])?;
                    (self.depth, self.in_list, start) = (self.list_depth, true, next);
                }
                b',' | b']' if self.in_list && self.depth == self.list_depth => {
                    self.end_item(&chunk[start..at], &mut visit)?;
                    start = next;
                    if byte == b']' {
                        (self.depth, self.in_list, start) = (self.depth - 1, false, at);
                    }
                }
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' if self.depth > 0 => self.depth -= 1,
                _ => {}
            }
        }
        let unfinished = if self.in_list {
            &mut self.item
        } else {
            &mut self.envelope
        };
        append(unfinished, &chunk[start..])
    }

    /// How much of an unfinished item it holds.
    pub fn held(&self) -> usize {
        self.item.len()
    }

    /// The text with its list emptied. It is not JSON if the text was cut short.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    /// Passes over the string's text up to its end or its next escape, and says how far that is.
    fn skip_string(&mut self, text: &[u8]) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            return 1;
        }
        let Some(at) = memchr::memchr2(b'"', b'\\', text) else {
            return text.len();
        };
        self.is_escaped = text[at] == b'\\';
        self.in_string = self.is_escaped;
        at + 1
    }

    fn end_item(&mut self, end: &[u8], visit: &mut impl FnMut(&[u8])) -> Result<(), TooLarge> {
        let mut item = end;
        if !self.item.is_empty() {
            append(&mut self.item, end)?;
            item = &self.item;
        }
        if let item @ [_, ..] = item.trim_ascii() {
            visit(item);
        }
        self.item.clear();
        self.item.shrink_to(LARGE_BYTES);
        Ok(())
    }
}

fn append(buffer: &mut Vec<u8>, more: &[u8]) -> Result<(), TooLarge> {
    if buffer.len() + more.len() > MAX_ITEM_BYTES {
        return Err(TooLarge);
    }
    if buffer.len() + more.len() > RARE_BYTES {
        // Doubling would leave each outgrown buffer resident for a while. Unwritten room is free.
        buffer.reserve_exact(MAX_ITEM_BYTES - buffer.len());
    }
    buffer.extend_from_slice(more);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_the_same_wherever_the_chunks_end() {
        let text = br#"{"a":"[,","items":[ {"b":["]\"\\",{}]} ,7,"x,y"],"metadata":{"c":[1,2]}}"#;
        for size in 1..=text.len() {
            let (mut splitter, mut items) = (Splitter::new(2), Vec::new());
            for chunk in text.chunks(size) {
                let keep = |item: &[u8]| items.push(String::from_utf8(item.into()).unwrap());
                splitter.feed(chunk, keep).unwrap();
            }
            assert_eq!(items, [r#"{"b":["]\"\\",{}]}"#, "7", r#""x,y""#]);
            assert_eq!(
                splitter.envelope(),
                br#"{"a":"[,","items":[],"metadata":{"c":[1,2]}}"#
            );
        }
    }

    #[test]
    fn an_endless_item_is_refused() {
        let (mut splitter, chunk) = (Splitter::new(1), vec![b'['; 1 << 20]);
        let fed = (0..17).try_for_each(|_| splitter.feed(&chunk, |_| ()));
        assert_eq!(fed, Err(TooLarge));
    }
}
