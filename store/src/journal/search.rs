//! Which record would load, and where the next one goes.
//!
//! A record starts a sector, or follows another and lies in one sector with it. So a search reads
//! only headers, and needs no index that a cut could tear.

use super::flash::round_up;
use super::record::MARK;
use super::{Error, Header, Reader, Ring};

/// How many records a search tries, which keeps it linear in a partition of broken ones. Cuts leave
/// only a few after the last save, since each attempt starts where the one before it did.
const MOST_CANDIDATES: usize = 16;

/// The seal of the next number would be that of erased flash.
const MOST_SAVES: u32 = u32::MAX - 1;

/// Above the rank of any record.
const TOP: (u32, u32) = (u32::MAX, u32::MAX);

/// A record whose state has its checksum.
pub(crate) struct Record {
    pub header: Header,
    pub(super) checksum: u32,
}

impl Ring<'_> {
    /// The record that a load takes, and that a save must spare: the newest that is whole and sealed.
    ///
    /// One without a seal may be half programmed, and read otherwise next time. But a seal can be
    /// weak too. If a later save has seen it, it may have erased the save before, or be about to. So
    /// the search goes back no further than the save which the newest whole one was to replace.
    pub fn current(&mut self) -> Result<Option<Record>, Error> {
        let (mut rank, mut replaced) = (TOP, None);
        let (mut unsealed, mut lost_a_save) = (None, false);
        for _ in 0..MOST_CANDIDATES {
            let next = self.newest_below(rank)?;
            let Some(header) = next.filter(|it| replaced.is_none_or(|old| it.number >= old)) else {
                break;
            };
            rank = header.rank();
            let is_sealed = self.is_sealed(&header);
            let Some(checksum) = self.verify(&header) else {
                lost_a_save |= is_sealed;
                continue;
            };
            let record = Some(Record { header, checksum });
            if is_sealed {
                return Ok(record);
            }
            if replaced.map_or(header.previous != 0, |old| header.number == old) {
                unsealed = record;
            }
            replaced.get_or_insert(header.previous);
        }
        match unsealed.is_none() && lost_a_save {
            true => Err(Error::Damaged),
            false => Ok(unsealed),
        }
    }

    /// The header for a save of `len` bytes. It may follow the save numbered `own_save` directly.
    pub(super) fn next_header(
        &mut self,
        len: usize,
        model: u64,
        own_save: Option<u32>,
    ) -> Result<Header, Error> {
        let geometry = self.geometry;
        let mut header = Header::first(geometry, len, model);
        let size = header.end();
        header.check_fits()?;

        let last_number = self.newest_below(TOP)?.map_or(0, |newest| newest.number);
        if last_number >= MOST_SAVES {
            return Err(Error::Exhausted);
        }
        header.number = last_number + 1;
        let current = match self.current() {
            Ok(Some(current)) => current.header,
            Ok(None) | Err(Error::Damaged) => return Ok(header),
            Err(error) => return Err(error),
        };
        header.previous = current.number;

        let sector_end = current.position + geometry.rest_of_sector(current.position);
        let is_own = own_save == Some(current.number) && current.number == last_number;
        header.position = match is_own && current.end() + size <= sector_end {
            true => current.end(),
            false => round_up(current.end(), geometry.sector) % geometry.len,
        };
        Ok(header)
    }

    fn newest_below(&mut self, rank: (u32, u32)) -> Result<Option<Header>, Error> {
        let (mut newest, mut could_read) = (None::<Header>, false);
        let mut position = 0;
        while position < self.geometry.len.get() {
            let bytes = self.bytes_at(position);
            could_read |= bytes.is_some();
            let next_sector = position + self.geometry.rest_of_sector(position);
            position = match bytes.as_ref().and_then(Header::from_bytes) {
                Some(header) if header.position == position => {
                    if header.rank() < rank && newest.is_none_or(|it| it.rank() < header.rank()) {
                        newest = Some(header);
                    }
                    header.end().min(next_sector)
                }
                _ => next_sector,
            };
        }
        // A cut spoils some sectors, but never all. This is a driver that does not work.
        could_read.then_some(newest).ok_or(Error::Read)
    }

    /// Gives the checksum of the state, if the record has the same.
    fn verify(&mut self, header: &Header) -> Option<u32> {
        let mut reader = Reader::of_state(self, header);
        reader.skip_rest().ok()?;
        let checksum = reader.checksum();
        self.has_mark(header.state().end, checksum)
            .then_some(checksum)
    }

    fn is_sealed(&mut self, header: &Header) -> bool {
        self.has_mark(header.seal(), header.number)
    }

    fn has_mark(&mut self, position: u32, mark: u32) -> bool {
        self.bytes_at::<{ MARK as usize }>(position) == Some(mark.to_le_bytes())
    }

    fn bytes_at<const N: usize>(&mut self, position: u32) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        let mut reader = Reader::new(self, position..position + N as u32);
        reader.read(&mut bytes).ok().map(|()| bytes)
    }
}
