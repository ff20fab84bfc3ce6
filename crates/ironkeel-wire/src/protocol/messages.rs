//! Requests and replies are compressed. An observation is compressed against the one before it, so
//! only what has changed crosses the connection.

use std::io::{self, Read, Write};

use super::{FrameKind, MAX_PAYLOAD, Request, frame};

const LEVEL: i32 = 3;
/// The most that a decoder accepts unasked. A smaller message gets a smaller window.
const WINDOW_LOG: u32 = 27;
/// Beyond this, the usual search forgets the start of the last message before it gets there.
const LONG: usize = 256 * 1024;

/// Messages that are much like the last of their kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Series {
    None,
    Node,
    Api,
}

impl Request {
    /// That of its replies.
    pub fn series(&self) -> Series {
        match self {
            Self::Observe(_) => Series::Node,
            Self::ObserveApi(_) => Series::Api,
            _ => Series::None,
        }
    }
}

/// One direction of a connection, at either end. Frames must be read in the order that they were made.
#[derive(Default)]
pub struct Messages([Vec<u8>; 3]);

impl Messages {
    pub const fn new() -> Self {
        Self([const { Vec::new() }; 3])
    }

    pub fn frame(&mut self, id: u32, series: Series, json: Vec<u8>) -> io::Result<Vec<u8>> {
        let last = &self.0[series as usize];
        let mut packed = zstd::Encoder::with_ref_prefix(vec![series as u8], LEVEL, last)?;
        packed.set_pledged_src_size(Some(json.len() as u64))?;
        packed.window_log(WINDOW_LOG)?;
        packed.long_distance_matching(last.len() > LONG)?;
        packed.write_all(&json)?;
        let payload = packed.finish()?;
        if series != Series::None {
            self.0[series as usize] = json;
        }
        Ok(frame(FrameKind::Message, id, &payload))
    }

    /// The JSON in a message's payload.
    pub fn read(&mut self, payload: &[u8]) -> io::Result<Vec<u8>> {
        let unknown = || io::Error::other("a message of an unknown kind");
        let (series, packed) = payload.split_first().ok_or_else(unknown)?;
        let (last, mut json) =
            (self.0.get_mut(usize::from(*series)).ok_or_else(unknown)?, Vec::new());
        zstd::Decoder::with_ref_prefix(packed, last)?
            .take(MAX_PAYLOAD as u64)
            .read_to_end(&mut json)?;
        if *series != Series::None as u8 {
            last.clone_from(&json);
        }
        Ok(json)
    }
}

#[test]
fn an_observation_costs_only_what_has_changed() {
    use ironkeel_core::base::digest;
    let (mut sender, mut reader) = (Messages::new(), Messages::new());
    let mut pass = |series, json: &str| {
        let frame = sender.frame(1, series, json.into()).unwrap();
        assert!(reader.read(&frame[super::Header::SIZE..]).unwrap() == json.as_bytes());
        frame.len()
    };
    for (series, digests) in [(Series::Node, 500), (Series::Api, 50_000)] {
        let first = String::from_iter((0..digests).map(|it| digest::of(it.to_string())));
        assert!(pass(series, &first) > first.len() / 3);
        pass(Series::None, "{}");
        let size = pass(series, &first.replacen(&digest::of("250"), "changed", 1));
        assert!(size < first.len() / 100, "{size}");
    }
    assert!(reader.read(b"{}").is_err() && reader.read(b"").is_err());
}
