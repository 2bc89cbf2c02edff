//! The text of one object, which shares with other objects what they have in common.
//!
//! The text is cut at each quote, and each piece is kept in one of three ways:
//!
//! - A long piece is a CA or a credential, which each copy of a cluster repeats. It is interned.
//! - A piece with a digit, such as a UID, a time or a numbered name, is the object's own.
//! - The other pieces are mostly keys. They form a template, which is interned, since most objects
//!   of one kind have the same.
//!
//! Any bytes come back as they were. Text that does not fit the pattern only takes more memory.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::interned::Interned;

/// A shorter piece costs more to intern than to repeat.
pub const LONG: usize = 200;
const QUOTE: u8 = b'"';

#[derive(PartialEq)]
pub struct Text {
    /// The text with a blank, which is an empty piece, in place of each long or own piece.
    template: Interned,
    /// What fills the blanks, in order and each followed by a quote. A long piece is empty here too.
    own: Box<[u8]>,
    long: Box<[Long]>,
}

#[derive(PartialEq)]
struct Long {
    /// How many pieces come before it in the text.
    position: usize,
    /// Whether the piece is `bytes` in base64. A copy has its cluster's CA in that form.
    is_base64: bool,
    bytes: Interned,
}

impl Text {
    pub fn new(bytes: &[u8]) -> Self {
        let (mut template, mut own, mut long) = (Vec::new(), Vec::new(), Vec::new());
        for (position, piece) in pieces(bytes).enumerate() {
            if piece.len() >= LONG {
                long.push(Long::new(position, piece));
                own.push(QUOTE);
            } else if piece.is_empty() || piece.iter().any(u8::is_ascii_digit) {
                own.extend_from_slice(piece);
                own.push(QUOTE);
            } else {
                template.extend_from_slice(piece);
            }
            template.push(QUOTE);
        }
        template.pop();
        Self {
            template: Interned::new(&template),
            own: own.as_slice().into(),
            long: long.into(),
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (mut own, mut long) = (pieces(&self.own), self.long.iter().peekable());
        let mut bytes = Vec::new();
        for (position, piece) in pieces(self.template.bytes()).enumerate() {
            bytes.extend_from_slice(match piece {
                [] => own.next().unwrap_or_default(),
                _ => piece,
            });
            if let Some(long) = long.next_if(|it| it.position == position) {
                long.append_to(&mut bytes);
            }
            bytes.push(QUOTE);
        }
        bytes.pop();
        bytes
    }
}

fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == QUOTE)
}

impl Long {
    fn new(position: usize, piece: &[u8]) -> Self {
        // The decoder takes only what the encoder writes, so the same piece comes back.
        let decoded = BASE64_STANDARD.decode(piece).ok();
        Self {
            position,
            is_base64: decoded.is_some(),
            bytes: Interned::new(decoded.as_deref().unwrap_or(piece)),
        }
    }

    fn append_to(&self, text: &mut Vec<u8>) {
        match self.is_base64 {
            true => text.extend(BASE64_STANDARD.encode(self.bytes.bytes()).into_bytes()),
            false => text.extend_from_slice(self.bytes.bytes()),
        }
    }
}
