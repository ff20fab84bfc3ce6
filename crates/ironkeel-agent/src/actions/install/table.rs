//! The partitions of an image, read from its first bytes.

use std::io::Cursor;

use anyhow::{Result, bail};
use gptman::GPT;
use ironkeel_core::plan::install::disk::{OTHER_SECTORS, require_raw};

/// The type of an EFI system partition, in the byte order of the table.
const ESP: [u8; 16] = *b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
const MBR_ENTRIES: std::ops::Range<usize> = 446..510;

#[derive(Clone, Debug)]
pub struct Partition {
    pub number: u32,
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
    pub is_esp: bool,
}

/// `sector` is the disk's, which the image must have been made for.
pub fn read(head: &[u8], sector: u64) -> Result<Vec<Partition>> {
    require_raw(head).map_err(anyhow::Error::msg)?;
    let place =
        |first: u64, count: u64| (first.saturating_mul(sector), count.saturating_mul(sector));
    match GPT::find_from(&mut Cursor::new(head)) {
        Ok(table) if table.sector_size != sector => {
            bail!(
                "the image is for sectors of {} bytes, and this disk has {sector}; {OTHER_SECTORS}",
                table.sector_size
            )
        }
        Ok(table) => {
            let used = table.iter().filter(|(_, entry)| entry.is_used());
            let partition = |(number, entry): (u32, &gptman::GPTPartitionEntry)| {
                let (offset, bytes) = place(entry.starting_lba, entry.size()?);
                let (name, is_esp) =
                    (entry.partition_name.as_str().to_owned(), entry.partition_type_guid == ESP);
                Ok(Partition { number, name, offset, bytes, is_esp })
            };
            used.map(partition).collect()
        }
        Err(_) if head.get(MBR_ENTRIES.end..512) == Some(&[0x55, 0xaa]) => {
            let partition = |(entry, number): (&[u8; 16], u32)| {
                let [.., kind, _, _, _, a, b, c, d, e, f, g, h] = *entry;
                let (offset, bytes) = place(
                    u32::from_le_bytes([a, b, c, d]).into(),
                    u32::from_le_bytes([e, f, g, h]).into(),
                );
                (bytes > 0).then(|| Partition {
                    number,
                    name: String::new(),
                    offset,
                    bytes,
                    is_esp: kind == 0xef,
                })
            };
            Ok(head[MBR_ENTRIES].as_chunks().0.iter().zip(1..).filter_map(partition).collect())
        }
        Err(_) => bail!(
            "the image has no partition table; it must be of a whole disk, raw or in gz, xz, bz2 or zst"
        ),
    }
}
