//! How large an item is, in the table and on the wire.

use aws_sdk_dynamodb::types::AttributeValue;

use super::Item;

const MAX_ITEM_BYTES: usize = 400 * 1024;
/// DynamoDB allows 32 levels. This limit only guards the stack, and leaves the edge to the service.
const MAX_DEPTH: usize = 64;
/// Enough for the JSON around one name or value, such as `{"BOOL":false},`.
const PUNCTUATION: usize = 16;
/// The least that an allocator hands out.
const ALLOCATION: usize = 32;
const SMALL_ITEM: usize = 512;
/// An item's first so many bytes are not searched for characters that JSON escapes. Most items have no more.
const UNSEARCHED_BYTES: usize = 2_048;
/// An escape such as `\u0001` adds this many bytes.
const ESCAPE: usize = 5;
/// The most by which an item's JSON can be longer than its [`Size::wire`].
pub(crate) const WIRE_ERROR: usize = UNSEARCHED_BYTES * ESCAPE;

#[derive(Default)]
pub(crate) struct Size {
    /// Names, strings and binaries, which count byte for byte.
    exact: usize,
    /// Numbers and containers, for which AWS gives only an approximate rule.
    approximate: usize,
    /// Its JSON, or more, except for [`WIRE_ERROR`].
    pub(crate) wire: usize,
    /// Its maps, lists and allocations, without the text in them.
    overhead: usize,
}

impl Size {
    #[inline]
    pub(crate) fn of(item: &Item) -> Result<Self, &'static str> {
        let mut size = Self { wire: 2 * PUNCTUATION, ..Self::default() };
        size.add_map(item, 0)?;
        Ok(size)
    }

    /// Refuses only what is certainly too large.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if self.exact > MAX_ITEM_BYTES { Err("the item is larger than 400 KiB") } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn write_units(&self) -> f64 {
        self.stored().div_ceil(1024).max(1) as f64
    }

    pub(crate) fn stored(&self) -> usize {
        self.exact + self.approximate
    }

    /// What it takes on the heap, less what the smallest items take: the limit on their number bounds that.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        (self.exact + self.overhead).saturating_sub(SMALL_ITEM)
    }

    fn add_map(&mut self, map: &Item, depth: usize) -> Result<(), &'static str> {
        // A hash table keeps an eighth of its places free, and a byte of control for each.
        self.overhead += ALLOCATION + map.capacity() * ((size_of::<(String, AttributeValue)>() + 1) * 4 / 3);
        for (name, value) in map {
            self.add_text(name);
            self.add_value(value, depth)?;
        }
        Ok(())
    }

    /// It is apart so that `add_value` does not call itself, and can be inlined.
    fn add_list(&mut self, list: &[AttributeValue], depth: usize) -> Result<(), &'static str> {
        list.iter().try_for_each(|value| self.add_value(value, depth))
    }

    #[inline(always)]
    fn add_value(&mut self, value: &AttributeValue, depth: usize) -> Result<(), &'static str> {
        if depth > MAX_DEPTH {
            return Err("the item is nested more than 32 levels deep");
        }
        self.wire += PUNCTUATION;
        match value {
            AttributeValue::S(text) => self.add_text(text),
            AttributeValue::N(text) => self.add_number(text),
            AttributeValue::B(blob) => self.add_binary(blob.as_ref()),
            AttributeValue::Ss(set) => set.iter().for_each(|text| self.add_text(text)),
            AttributeValue::Ns(set) => set.iter().for_each(|text| self.add_number(text)),
            AttributeValue::Bs(set) => set.iter().for_each(|blob| self.add_binary(blob.as_ref())),
            AttributeValue::Bool(_) | AttributeValue::Null(_) => self.approximate += 1,
            AttributeValue::M(map) => {
                self.approximate += 3 + map.len();
                self.add_map(map, depth + 1)?;
            }
            AttributeValue::L(list) => {
                self.approximate += 3 + list.len();
                self.overhead += ALLOCATION + list.capacity() * size_of::<AttributeValue>();
                self.add_list(list, depth + 1)?;
            }
            _ => return Err("the item holds a value of a type that this SDK cannot send"),
        }
        Ok(())
    }

    #[inline]
    fn add_text(&mut self, text: &str) {
        (self.exact, self.overhead) = (self.exact + text.len(), self.overhead + ALLOCATION);
        self.wire += text.len() + 4;
        if self.exact > UNSEARCHED_BYTES {
            self.wire += ESCAPE * escapes(text);
        }
    }

    fn add_number(&mut self, text: &str) {
        self.approximate += text.len().min(38).div_ceil(2) + 1;
        (self.wire, self.overhead) = (self.wire + text.len() + 4, self.overhead + ALLOCATION);
    }

    fn add_binary(&mut self, bytes: &[u8]) {
        (self.exact, self.overhead) = (self.exact + bytes.len(), self.overhead + ALLOCATION);
        self.wire += bytes.len().div_ceil(3) * 4 + 4;
    }
}

fn escapes(text: &str) -> usize {
    // Summing in bytes lets the compiler use its widest vectors.
    let is_escaped = |byte: &u8| u8::from((*byte < 0x20) | (*byte == b'"') | (*byte == b'\\'));
    text.as_bytes().chunks(128).map(|chunk| usize::from(chunk.iter().map(is_escaped).sum::<u8>())).sum()
}
