//! An image's compression, told by its first bytes, since names lie.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use ironkeel_wire::system::CHUNK;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Parallel compressors write several streams in a row, so each decoder reads on after the first.
pub fn unpack<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(6).read_to_end(&mut magic)?;
    let whole = BufReader::with_capacity(CHUNK, Cursor::new(magic.clone()).chain(input));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => Box::new(lzma_rust2::XzReader::new(whole, true)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(Zstd { input: whole, frame: FrameDecoder::new(), is_open: false })
        }
        _ => Box::new(whole),
    })
}

struct Zstd<R> {
    input: R,
    frame: FrameDecoder,
    is_open: bool,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_open || self.frame.can_collect() == 0 {
            if self.is_open && !self.frame.is_finished() {
                let some = BlockDecodingStrategy::UptoBytes(CHUNK);
                self.frame.decode_blocks(&mut self.input, some).map_err(io::Error::other)?;
                continue;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            self.is_open = match self.frame.reset(&mut self.input) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => io::copy(&mut self.input.by_ref().take(length.into()), &mut io::sink())
                    .map(|_| false)?,
                other => other.map(|()| true).map_err(io::Error::other)?,
            };
        }
        self.frame.read(buffer)
    }
}
