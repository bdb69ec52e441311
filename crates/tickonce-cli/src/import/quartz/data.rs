//! A `JobDataMap`, where it holds only text.

type Entries = Vec<(String, String)>;

const SERIALISED: &[u8] = b"\xac\xed\x00\x05";
/// The end of the description of `HashMap`, which holds the entries.
const MAP: &[u8] = b"loadFactorI\x00\x09thresholdxp";
const STRING: u8 = 0x74;

/// None if it holds anything else.
pub(super) fn read(bytes: &[u8]) -> Option<Entries> {
    match bytes.starts_with(SERIALISED) {
        true => serialised(bytes),
        false => properties(bytes),
    }
}

fn serialised(bytes: &[u8]) -> Option<Entries> {
    let start = bytes.windows(MAP.len()).position(|window| window == MAP)? + MAP.len();
    // Its two fields, and then a block with the capacity and the size.
    let block = bytes.get(start + 8..)?.strip_prefix(b"\x77\x08")?;
    let (size, mut rest) = block.get(4..)?.split_first_chunk()?;
    let mut string = || {
        let (length, text) = rest.strip_prefix(&[STRING])?.split_first_chunk()?;
        let (text, after) = text.split_at_checked(u16::from_be_bytes(*length).into())?;
        rest = after;
        str::from_utf8(text).ok().map(String::from)
    };
    (0..u32::from_be_bytes(*size))
        .map(|_| Some((string()?, string()?)))
        .collect()
}

/// As `Properties.store` writes them, under `useProperties`: ASCII, and one entry to a line.
fn properties(bytes: &[u8]) -> Option<Entries> {
    let lines = bytes.split(|byte| b"\r\n".contains(byte));
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    lines.map(property).collect()
}

fn property(line: &[u8]) -> Option<(String, String)> {
    let (mut bytes, mut units, mut key) = (line.iter().copied(), Vec::new(), None);
    while let Some(byte) = bytes.next() {
        let unit = match byte {
            b'=' if key.is_none() => {
                key = Some(std::mem::take(&mut units));
                continue;
            }
            b'\\' => match bytes.next()? {
                b't' => 9,
                b'n' => 10,
                b'f' => 12,
                b'r' => 13,
                b'u' => {
                    let digits = String::from_iter(bytes.by_ref().take(4).map(char::from));
                    u16::from_str_radix(&digits, 16).ok()?
                }
                other => other.into(),
            },
            other => other.into(),
        };
        units.push(unit);
    }
    Some((
        String::from_utf16(&key?).ok()?,
        String::from_utf16(&units).ok()?,
    ))
}
