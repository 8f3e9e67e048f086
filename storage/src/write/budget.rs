//! How the building of a segment divides its memory.

/// Below these sizes, saving more memory would cost much time and gain little.
const MIN_PIECE_BYTES: usize = 256 << 10;
const MIN_WAVE_BYTES: usize = 1 << 20;
const MIN_DICTIONARY_BYTES: usize = 2 << 20;
const MIN_ZONE_ROWS: usize = 1 << 17;
/// A row of a zone is in memory as a word, a position and two lanes.
const ZONE_BYTES_PER_ROW: usize = 24;
/// Larger pieces are encoded no faster.
const MAX_PIECE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// A run is written out once it has this many bytes.
    pub run_bytes: usize,
    /// A batch is cut into pieces of at most this size, so that it cannot overfill a run.
    pub piece_bytes: usize,
    /// The bytes of the zones that are shuffled side by side.
    pub wave_bytes: usize,
    /// The most rows that a zone may have, as it is shuffled in memory.
    pub zone_rows: usize,
    /// The bytes that the dictionaries of all columns share.
    pub dictionary_bytes: usize,
    /// The bytes that the samples and tails of all measures share.
    pub measure_bytes: usize,
}

impl Budget {
    pub fn new(memory_bytes: usize) -> Self {
        // Vectors grow by doubling, a run is copied as it is written, and the input needs room too.
        let share = memory_bytes / 8;
        Self {
            run_bytes: share,
            piece_bytes: (share / 8).clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES),
            wave_bytes: (share / 2).max(MIN_WAVE_BYTES),
            zone_rows: (share / ZONE_BYTES_PER_ROW).max(MIN_ZONE_ROWS),
            dictionary_bytes: share.max(MIN_DICTIONARY_BYTES),
            measure_bytes: share,
        }
    }
}
